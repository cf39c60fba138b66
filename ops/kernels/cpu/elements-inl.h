// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_ELEMENTS_INL_H
#undef LOCKSTEP_OPS_CPU_ELEMENTS_INL_H
#else
#define LOCKSTEP_OPS_CPU_ELEMENTS_INL_H
#endif

#include <type_traits>

#include "ops/kernels/cpu/vectors-inl.h"
#include "ops/kernels/element.h"

// Vectors of floats, to and from rows of float, hwy::float16_t or hwy::bfloat16_t.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

using Halves = hn::Rebind<std::uint16_t, Floats>;

// Where the processor cannot convert it, Highway's stand-in has no infinity and no NaN.
template <class T>
constexpr bool kConvertsOneByOne = std::is_same_v<T, hwy::float16_t> && HWY_TARGET > HWY_AVX2;

template <class T, class At>
HWY_INLINE Vector load(const T* row, At at) {
  if constexpr (std::is_same_v<T, float>) {
    return at.load(row);
  } else if constexpr (kConvertsOneByOne<T>) {
    float values[kWidth] = {};
    for (std::size_t i = 0; i < at.size(); ++i)
      values[i] = kernel::from_float16(reinterpret_cast<const std::uint16_t*>(row)[at.column + i]);
    return hn::LoadU(Floats(), values);
  } else {
    const auto* from = reinterpret_cast<const std::uint16_t*>(row) + at.column;
    const hn::Rebind<T, Floats> narrow;
    if constexpr (std::is_same_v<At, Whole>) {
      return hn::PromoteTo(Floats(), hn::BitCast(narrow, hn::LoadU(Halves(), from)));
    } else {
      return hn::PromoteTo(Floats(), hn::BitCast(narrow, hn::LoadN(Halves(), from, at.count)));
    }
  }
}

template <class T, class At>
HWY_INLINE void store(Vector value, T* row, At at) {
  if constexpr (std::is_same_v<T, float>) {
    at.store(value, row);
  } else if constexpr (kConvertsOneByOne<T>) {
    float values[kWidth];
    hn::StoreU(value, Floats(), values);
    for (std::size_t i = 0; i < at.size(); ++i)
      reinterpret_cast<std::uint16_t*>(row)[at.column + i] = kernel::to_float16(values[i]);
  } else {
    auto* to = reinterpret_cast<std::uint16_t*>(row) + at.column;
    const auto bits = hn::BitCast(Halves(), hn::DemoteTo(hn::Rebind<T, Floats>(), value));
    if constexpr (std::is_same_v<At, Whole>) {
      hn::StoreU(bits, Halves(), to);
    } else {
      hn::StoreN(bits, Halves(), to, at.count);
    }
  }
}

template <class T>
HWY_INLINE const T* row_of(const kernel::ConstElements& view, std::size_t row) {
  return static_cast<const T*>(view.data) + row * view.stride;
}

template <class T>
HWY_INLINE T* row_of(const kernel::Elements& view, std::size_t row) {
  return static_cast<T*>(view.data) + row * view.stride;
}

// Calls body with a value of the element's type.
template <class Body>
HWY_INLINE auto with_type(kernel::Element element, const Body& body) {
  if (element == kernel::Element::kFloat32) return body(float{});
  if (element == kernel::Element::kFloat16) return body(hwy::float16_t{});
  return body(hwy::bfloat16_t{});
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
