// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_VECTORS_INL_H
#undef LOCKSTEP_OPS_CPU_VECTORS_INL_H
#else
#define LOCKSTEP_OPS_CPU_VECTORS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "base/numeric/philox.h"
#include "ops/kernels/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr std::size_t kWidth = hn::MaxLanes(Floats());
constexpr std::size_t kLine = 16;  // Floats in a cache line.

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector zeros() { return hn::Zero(Floats()); }

// A NaN stays a NaN.
HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(hn::Le(x, zeros()), x); }

// A NaN wins.
HWY_INLINE Vector larger(Vector left, Vector right) {
  return hn::IfThenElse(hn::Or(hn::Gt(right, left), hn::IsNaN(right)), right, left);
}

// One vector's worth of a row, from `column` on.
struct Whole {
  std::size_t column;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadU(Floats(), row + column); }
  HWY_INLINE void store(Vector value, float* row) const { hn::StoreU(value, Floats(), row + column); }
  HWY_INLINE static Vector trim(Vector value) { return value; }
};

// The end of a row. What lies beyond it reads as zero, and is never touched.
struct Tail {
  std::size_t column;
  std::size_t count;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadN(Floats(), row + column, count); }
  HWY_INLINE void store(Vector value, float* row) const { hn::StoreN(value, Floats(), row + column, count); }
  HWY_INLINE Vector trim(Vector value) const {
    return hn::IfThenElseZero(hn::FirstN(Floats(), count), value);
  }
};

// Calls body(Whole) along a row, then body(Tail) if anything is left.
template <class Body>
HWY_INLINE void across(std::size_t width, const Body& body) {
  std::size_t column = 0;
  for (; column + kWidth <= width; column += kWidth) body(Whole{column});
  if (column < width) body(Tail{column, width - column});
}

HWY_INLINE void copy_row(const float* from, float* to, std::size_t width) {
  across(width, [&](auto at) { at.store(at.load(from), to); });
}

HWY_INLINE void clear_row(float* row, std::size_t width) {
  across(width, [&](auto at) { at.store(zeros(), row); });
}

// Writes the transpose in whole squares of vectors, so `target` needs both extents rounded up; zeros fill it.
inline void transpose_padded(ConstMatrix source, float* target, std::size_t target_stride) {
  for (std::size_t first = 0; first < source.rows; first += kWidth) {
    across(source.width, [&](auto at) {
      Vector square[kWidth];
      HWY_UNROLL(16)
      for (std::size_t i = 0; i < kWidth; ++i)
        square[i] = first + i < source.rows ? at.load(source.row(first + i)) : zeros();
      // Each round of perfect shuffles rotates one bit between the row number and the column number.
      HWY_UNROLL(4)
      for (std::size_t round = 1; round < kWidth; round *= 2) {
        Vector mixed[kWidth];
        HWY_UNROLL(8)
        for (std::size_t i = 0; i < kWidth / 2; ++i) {
          mixed[2 * i] = hn::InterleaveWholeLower(Floats(), square[i], square[i + kWidth / 2]);
          mixed[2 * i + 1] = hn::InterleaveWholeUpper(Floats(), square[i], square[i + kWidth / 2]);
        }
        HWY_UNROLL(16)
        for (std::size_t i = 0; i < kWidth; ++i) square[i] = mixed[i];
      }
      HWY_UNROLL(16)
      for (std::size_t i = 0; i < kWidth; ++i)
        Whole{first}.store(square[i], target + (at.column + i) * target_stride);
    });
  }
}

// How many rows ahead a loop that reads at random asks for memory.
constexpr std::size_t kLookAhead = 16;

// How much of a row is worth asking for. The hardware takes over on longer ones.
constexpr std::size_t kFetchedFloats = 4 * kLine;

HWY_INLINE void prefetch_row(const float* row, std::size_t width) {
  for (std::size_t column = 0; column < HWY_MIN(width, kFetchedFloats); column += kLine)
    hwy::Prefetch(row + column);
}

// Writes philox(key, first_block + i, place, moment) to words[4 i] for each i below kWidth.
HWY_INLINE void philox_blocks(std::uint64_t key, std::size_t first_block, std::uint32_t place,
                              std::uint64_t moment, std::uint32_t* words) {
  const Words d;
  auto key0 = static_cast<std::uint32_t>(key);
  auto key1 = static_cast<std::uint32_t>(key >> 32U);
  auto word0 = hn::Iota(d, static_cast<std::uint32_t>(first_block));
  auto word1 = hn::Set(d, place);
  auto word2 = hn::Set(d, static_cast<std::uint32_t>(moment));
  auto word3 = hn::Set(d, static_cast<std::uint32_t>(moment >> 32U));
  const auto multiplier0 = hn::Set(d, numeric::kPhiloxMultiplier0);
  const auto multiplier1 = hn::Set(d, numeric::kPhiloxMultiplier1);
  for (int round = 0; round < numeric::kPhiloxRounds; ++round) {
    const auto next0 = hn::Xor3(hn::MulHigh(word2, multiplier1), word1, hn::Set(d, key0));
    const auto next2 = hn::Xor3(hn::MulHigh(word0, multiplier0), word3, hn::Set(d, key1));
    word1 = hn::Mul(word2, multiplier1);
    word3 = hn::Mul(word0, multiplier0);
    word0 = next0;
    word2 = next2;
    key0 += numeric::kPhiloxKeyStep0;
    key1 += numeric::kPhiloxKeyStep1;
  }
  hn::StoreInterleaved4(word0, word1, word2, word3, d, words);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
