#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/element.h"

// These functions are small, and are only fast once their values lie in registers.
#define LOCKSTEP_INLINE __attribute__((always_inline)) LOCKSTEP_HOST_DEVICE inline

// The functions of functions-inl.h for one float at a time, as the reference and the GPU use them.
namespace lockstep::kernel {

using Real = float;

LOCKSTEP_INLINE bool equal(float left, float right) { return left == right; }
LOCKSTEP_INLINE bool less(float left, float right) { return left < right; }
LOCKSTEP_INLINE bool at_most(float left, float right) { return left <= right; }
LOCKSTEP_INLINE float where(bool holds, float then, float otherwise) { return holds ? then : otherwise; }
LOCKSTEP_INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
LOCKSTEP_INLINE float square_root(float x) { return sqrtf(x); }
LOCKSTEP_INLINE float magnitude(float x) { return fabsf(x); }
LOCKSTEP_INLINE float with_sign_of(float size, float sign) { return copysignf(size, sign); }

LOCKSTEP_INLINE float low_bits_as_exponent(float x) {
  return same_bits<float>(same_bits<std::uint32_t>(x) << 23U);
}
LOCKSTEP_INLINE float biased_exponent(float x) {
  return static_cast<float>(same_bits<std::uint32_t>(x) >> 23U);
}
LOCKSTEP_INLINE float significand(float x) {
  return same_bits<float>((same_bits<std::uint32_t>(x) & 0x7FFFFFU) | 0x3F800000U);
}

#include "ops/kernels/functions-inl.h"

}  // namespace lockstep::kernel
