#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/element.h"

// Functions of one float that every device compiles from this source. They use only correctly rounded
// operations, so they give the same bits everywhere, and have no branches, so a CPU can vectorise them.
namespace lockstep::kernel {

LOCKSTEP_HOST_DEVICE inline float either(bool first, float if_so, float if_not) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(first);
  return same_bits<float>((same_bits<std::uint32_t>(if_so) & mask) |
                          (same_bits<std::uint32_t>(if_not) & ~mask));
}

// log(2), split so that the first part times an exponent is exact.
inline constexpr float kLog2High = 0x1.62e4p-1F;
inline constexpr float kLog2Low = 0x1.7f7d1cp-20F;

LOCKSTEP_HOST_DEVICE inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F + 254;  // Adding it leaves n + 254 in the lowest bits.
  x = either(x < -105, -105, either(x > 89, 89, x));
  const float rounded = x * 0x1.715476p0F + kRounder;
  const float n = rounded - kRounder;
  const float r = x - n * kLog2High - n * kLog2Low;
  const float series =
      0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r / 5040))));
  // 2^n is applied in two halves, so that overflows and denormal results round correctly.
  const std::uint32_t exponents = same_bits<std::uint32_t>(rounded) & 0x1FFU;
  return (1 + (r + r * r * series)) * same_bits<float>(exponents / 2 << 23U) *
         same_bits<float>((exponents - exponents / 2) << 23U);
}

LOCKSTEP_HOST_DEVICE inline float logarithm(float x) {
  constexpr std::uint32_t kRootOfHalf = 0x3F3504F3U;
  const bool denormal = x < 0x1p-126F;
  // x = m 2^n, with m between the roots of 1/2 and of 2.
  const std::uint32_t bits =
      same_bits<std::uint32_t>(either(denormal, x * 0x1p23F, x)) + 0x3F800000U - kRootOfHalf;
  const float n = static_cast<float>(static_cast<std::int32_t>(bits >> 23U)) - either(denormal, 150, 127);
  const float f = same_bits<float>((bits & 0x7FFFFFU) + kRootOfHalf) - 1;
  const float s = f / (2 + f);
  const float t = s * s;
  const float series = t * (2.0F / 3 + t * (2.0F / 5 + t * (2.0F / 7 + t * (2.0F / 9))));
  const float finite = n * kLog2High + (f - (s * (f - series) - n * kLog2Low));
  return either(x > 0, either(x == INFINITY, x, finite), either(x == 0, -INFINITY, NAN));
}

}  // namespace lockstep::kernel
