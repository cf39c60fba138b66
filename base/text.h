#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// Without the spaces, tabs and line ends around it.
std::string_view trim(std::string_view text);
// Lowers ASCII letters only, so that the result does not depend on a locale.
std::string lower(std::string_view text);

// A user's text for a message: in quotes, cut short, with control characters and broken UTF-8 escaped.
std::string quoted_text(std::string_view text);
// 1234567 as "1,234,567".
std::string with_commas(std::uint64_t count);
// Three figures of a measurement, or all of its whole part: "0.366", "2,730".
std::string measured(double value);
// "1 row", "1,200 rows".
std::string counted(std::uint64_t count, std::string_view noun);

// The remedy for an unknown name: `did you mean "x"?` when a known one is near, else the known ones.
std::string suggest(std::string_view unknown, std::span<const std::string> known);

}  // namespace lockstep
