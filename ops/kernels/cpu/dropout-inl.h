// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_DROPOUT_INL_H
#undef LOCKSTEP_OPS_CPU_DROPOUT_INL_H
#else
#define LOCKSTEP_OPS_CPU_DROPOUT_INL_H
#endif

#include <algorithm>

#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Stores dropout(value(at)) for `count` elements of a place, from the first of a block of 8.
template <class Value>
HWY_INLINE void store_dropped(const kernel::Noise& noise, std::uint32_t place, std::uint32_t first_block,
                              float* target, std::size_t count, const Value& value) {
  static_assert(HWY_IS_LITTLE_ENDIAN, "the low half of a word decides the first of its two elements");
  constexpr std::size_t kPerBlock = 8;
  constexpr std::size_t kPerDraw = kPerBlock * kWidth;
  const hn::Rebind<std::uint16_t, Words> halves;
  const auto threshold = hn::Set(Words(), noise.threshold);
  const Vector keep_scale = splat(noise.keep_scale);
  HWY_ALIGN std::uint32_t words[4 * kWidth];
  HWY_ALIGN std::uint16_t draws[kPerDraw];
  for (std::size_t first = 0; first < count; first += kPerDraw) {
    philox_blocks(noise.key, first_block + first / kPerBlock, place, noise.step, words);
    hwy::CopySameSize(&words, &draws);
    across(std::min(kPerDraw, count - first), [&](auto at) {
      const auto draw = hn::PromoteTo(Words(), hn::LoadU(halves, draws + at.column));
      at.column += first;
      at.store(hn::IfThenZeroElse(hn::RebindMask(Floats(), hn::Lt(draw, threshold)),
                                  hn::Mul(value(at), keep_scale)),
               target);
    });
  }
}

// The same along some of a row of y. The columns begin at a multiple of 8, and `at` counts from there.
template <class Value>
HWY_INLINE void store_dropped(const kernel::Noise& noise, Matrix y, std::size_t row, Range columns,
                              const Value& value) {
  float* target = y.row(row) + columns.begin;
  if (noise.threshold == 0) return across(columns.size(), [&](auto at) { at.store(value(at), target); });
  store_dropped(noise, noise.place(row), noise.first_block(row, y.width) + columns.begin / 8, target,
                columns.size(), value);
}

template <class Value>
HWY_INLINE void store_dropped(const kernel::Noise& noise, Matrix y, std::size_t row, const Value& value) {
  store_dropped(noise, y, row, {0, y.width}, value);
}

HWY_INLINE void drop_in_place(const kernel::Noise& noise, Matrix y, std::size_t row) {
  if (noise.threshold > 0)
    store_dropped(noise, y, row, [from = y.row(row)](auto at) { return at.load(from); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
