// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_FUNCTIONS_INL_H
#undef LOCKSTEP_OPS_CPU_FUNCTIONS_INL_H
#else
#define LOCKSTEP_OPS_CPU_FUNCTIONS_INL_H
#endif

#include <algorithm>

#include "ops/kernels/cpu/vectors-inl.h"
#include "ops/kernels/layer_kernels.h"

// What a loop can do to a vector on its way from a load to a store.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// exp(x) for x <= 0, in half the time of Highway's. Results below 1e-30 become 0, since their products would
// be denormal, which some processors handle slowly. A NaN stays a NaN.
HWY_INLINE Vector quick_exp(Vector x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it leaves a biased exponent in the lowest bits.
  const Vector rounded = hn::MulAdd(x, splat(0x1.715476p0F), splat(kRounder));
  const Vector halvings = hn::Sub(rounded, splat(kRounder));
  const Vector rest =
      hn::NegMulAdd(halvings, splat(0x1.7f7d1cp-20F), hn::NegMulAdd(halvings, splat(0x1.62e4p-1F), x));
  Vector series = splat(1.0F / 720);
  HWY_UNROLL(6)
  for (const float coefficient : {0.008375F, 1.0F / 24, 0.166665F, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, rest, splat(coefficient));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-69)), hn::Mul(series, power));
}

struct Gelu {
  Vector value;
  Vector slope;
};

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
HWY_INLINE Gelu gelu(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector linear = splat(2 * kernel::kGeluLinear);
  const Vector inner = hn::Mul(x, hn::MulAdd(square, splat(2 * kernel::kGeluCubic), linear));
  const Vector decayed = quick_exp(hn::Neg(hn::Abs(inner)));
  const Vector upper = hn::Div(splat(1), hn::Add(splat(1), decayed));
  const Vector lower = hn::Mul(decayed, upper);
  const Vector gate = hn::IfThenElse(hn::Lt(x, zeros()), lower, upper);
  const Vector inner_slope = hn::MulAdd(square, splat(6 * kernel::kGeluCubic), linear);
  return {hn::Mul(x, gate), hn::MulAdd(hn::Mul(x, hn::Mul(lower, upper)), inner_slope, gate)};
}

// Stores dropout(value(at)) along row `row` of y.
template <class Value>
HWY_INLINE void store_dropped(const kernel::Noise& noise, Matrix y, std::size_t row, const Value& value) {
  float* target = y.row(row);
  if (noise.threshold == 0) return across(y.width, [&](auto at) { at.store(value(at), target); });

  static_assert(HWY_IS_LITTLE_ENDIAN, "the low half of a word decides the first of its two elements");
  constexpr std::size_t kPerBlock = 8;
  constexpr std::size_t kPerDraw = kPerBlock * kWidth;
  const hn::Rebind<std::uint16_t, Words> halves;
  const auto threshold = hn::Set(Words(), noise.threshold);
  const Vector keep_scale = splat(noise.keep_scale);
  const std::uint32_t first_block = noise.first_block(row, y.width);
  const std::uint32_t place = noise.place(row);
  HWY_ALIGN std::uint32_t words[4 * kWidth];
  HWY_ALIGN std::uint16_t draws[kPerDraw];
  for (std::size_t first = 0; first < y.width; first += kPerDraw) {
    philox_blocks(noise.key, first_block + first / kPerBlock, place, noise.step, words);
    hwy::CopySameSize(&words, &draws);
    across(std::min(kPerDraw, y.width - first), [&](auto at) {
      const auto draw = hn::PromoteTo(Words(), hn::LoadU(halves, draws + at.column));
      at.column += first;
      at.store(hn::IfThenZeroElse(hn::RebindMask(Floats(), hn::Lt(draw, threshold)),
                                  hn::Mul(value(at), keep_scale)),
               target);
    });
  }
}

HWY_INLINE void drop_in_place(const kernel::Noise& noise, Matrix y, std::size_t row) {
  if (noise.threshold > 0)
    store_dropped(noise, y, row, [from = y.row(row)](auto at) { return at.load(from); });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
