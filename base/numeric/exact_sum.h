#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace lockstep::numeric {

// A sum of non-negative floats with no rounding, so any order and any grouping give the same result.
// It is one fixed-point number wide enough for 2^64 of the largest float.
struct ExactSum {
  static constexpr std::size_t kDigits = 11;

  std::array<std::uint64_t, kDigits> digits{};  // Base 2^32, lowest first, in units of 2^-149.
  bool finite = true;                           // False once an infinity or a NaN was added.

  // Signs are ignored.
  void add(std::span<const float> values);
  ExactSum& operator+=(const ExactSum& other);
  bool operator==(const ExactSum&) const = default;

  // NaN unless finite.
  double value() const;
};

}  // namespace lockstep::numeric
