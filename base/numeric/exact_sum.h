#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"

namespace lockstep::numeric {

// A sum of non-negative floats with no rounding, so any order and any grouping give the same result.
// It is one fixed-point number wide enough for 2^64 of the largest float.
struct ExactSum {
  static constexpr std::size_t kDigits = 11;

  std::array<std::uint64_t, kDigits> digits{};  // Base 2^32, lowest first, in units of 2^-149.
  bool finite = true;                           // False once an infinity or a NaN was added.

  // What one float adds to two neighbouring digits, before any carry.
  struct Term {
    LOCKSTEP_HOST_DEVICE explicit Term(std::uint32_t bits) {
      constexpr unsigned kFractionBits = 23;
      const std::uint32_t exponent = bits >> kFractionBits & 0xffU;
      const std::uint64_t implied_one = exponent == 0 ? 0 : 1U << kFractionBits;
      const std::uint32_t shift = exponent == 0 ? 0 : exponent - 1;
      finite = exponent != 0xff;
      digit = shift / 32;
      shifted = finite ? ((bits & ((1U << kFractionBits) - 1)) | implied_one) << (shift % 32) : 0;
    }

    LOCKSTEP_HOST_DEVICE std::uint64_t low() const { return shifted & 0xffffffffU; }
    LOCKSTEP_HOST_DEVICE std::uint64_t high() const { return shifted >> 32U; }

    bool finite;
    unsigned digit;
    std::uint64_t shifted;
  };

  // Signs are ignored.
  void add(std::span<const float> values);
  ExactSum& operator+=(const ExactSum& other);
  bool operator==(const ExactSum&) const = default;

  // NaN unless finite.
  double value() const;
};

}  // namespace lockstep::numeric
