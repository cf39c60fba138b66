#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep {

// Builds with one version of the arithmetic give the same bits in fp32, and can share a job. Raise it with
// any change to those bits, and make such a change only when users gain.
inline constexpr std::uint32_t kArithmeticVersion = 2;
// That of whatever was stored without one.
inline constexpr std::uint32_t kFirstArithmetic = 1;

std::string version();
// The version and the compiler.
std::string build_name();
// Why another build cannot work with this one, if it cannot. A connection has already compared protocols.
std::optional<std::string> why_incompatible(const std::string& build, std::uint32_t arithmetic);

}  // namespace lockstep
