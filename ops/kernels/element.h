#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/arithmetic.h"
#include "ops/kernels/matrix.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

// The types that segments may be stored in, and one element's conversions. They round to the nearest even.
namespace lockstep::kernel {

enum class Element : std::uint8_t { kFloat32, kFloat16, kBFloat16 };

LOCKSTEP_HOST_DEVICE constexpr std::size_t size_of(Element element) {
  return element == Element::kFloat32 ? 4 : 2;
}

// std::bit_cast, which CUDA kernels cannot call.
template <class To, class From>
LOCKSTEP_HOST_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

LOCKSTEP_HOST_DEVICE inline float from_bfloat16(std::uint16_t bits) {
  return same_bits<float>(std::uint32_t{bits} << 16U);
}

LOCKSTEP_HOST_DEVICE inline std::uint16_t to_bfloat16(float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return static_cast<std::uint16_t>(bits >> 16U | 0x40U);
  return static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U);
}

LOCKSTEP_HOST_DEVICE inline float from_float16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const std::uint32_t size = (bits & 0x7FFFU) << 13U;
  const float value =
      size >= 0x0F800000U ? same_bits<float>(size | 0x7F800000U) : same_bits<float>(size) * 0x1p112F;
  return bits >= 0x8000U ? -value : value;
#endif
}

LOCKSTEP_HOST_DEVICE inline std::uint16_t to_float16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  const std::uint32_t sign = same_bits<std::uint32_t>(value) >> 16U & 0x8000U;
  const std::uint32_t size = same_bits<std::uint32_t>(value) & 0x7FFFFFFFU;
  if (size >= 0x47800000U) return static_cast<std::uint16_t>(sign | (size > 0x7F800000U ? 0x7E00U : 0x7C00U));
  // Adding a half rounds a subnormal at the right bit.
  if (size < 0x38800000U)
    return static_cast<std::uint16_t>(sign | same_bits<std::uint32_t>(same_bits<float>(size) + 0.5F));
  return static_cast<std::uint16_t>(sign | (size - 0x38000000U + 0xFFFU + (size >> 13U & 1U)) >> 13U);
#endif
}

// A MatrixView whose type is known only at run time.
template <class Void>
struct ElementView {
  Void* data = nullptr;
  std::size_t rows = 0;
  std::size_t width = 0;
  std::size_t stride = 0;
  Element element = Element::kFloat32;

  LOCKSTEP_HOST_DEVICE float get(std::size_t row, std::size_t column) const {
    const std::size_t at = row * stride + column;
    if (element == Element::kFloat32) return static_cast<const float*>(data)[at];
    const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[at];
    return element == Element::kFloat16 ? from_float16(bits) : from_bfloat16(bits);
  }

  LOCKSTEP_HOST_DEVICE void set(std::size_t row, std::size_t column, float value) const {
    const std::size_t at = row * stride + column;
    if (element == Element::kFloat32) {
      static_cast<float*>(data)[at] = value;
    } else {
      static_cast<std::uint16_t*>(data)[at] =
          element == Element::kFloat16 ? to_float16(value) : to_bfloat16(value);
    }
  }
};

using Elements = ElementView<void>;
using ConstElements = ElementView<const void>;

inline Elements writing(Matrix matrix) { return {matrix.data, matrix.rows, matrix.width, matrix.stride}; }
inline ConstElements reading(Elements view) {
  return {view.data, view.rows, view.width, view.stride, view.element};
}
inline ConstElements reading(ConstMatrix matrix) {
  return {matrix.data, matrix.rows, matrix.width, matrix.stride};
}

}  // namespace lockstep::kernel
