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
#include "ops/kernels/order.h"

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

// a * b + c, rounded once.
#if HWY_NATIVE_FMA
HWY_INLINE Vector fused(Vector a, Vector b, Vector c) { return hn::MulAdd(a, b, c); }
#else
using Doubles = hn::Repartition<double, Floats>;

// The product is exact in doubles. An inexact sum takes its odd neighbour, which rounds to the same float as
// the exact sum would: see Boldo and Melquiond, "Emulation of FMA and correctly rounded sums" (2008).
HWY_INLINE auto rounded_to_odd(hn::Vec<Doubles> a, hn::Vec<Doubles> b, hn::Vec<Doubles> c) {
  const hn::RebindToUnsigned<Doubles> words;
  const auto product = hn::Mul(a, b);
  const auto sum = hn::Add(product, c);
  const auto part = hn::Sub(sum, product);
  const auto error = hn::Add(hn::Sub(product, hn::Sub(sum, part)), hn::Sub(c, part));
  const auto inexact = hn::ShiftRight<63>(
      hn::BitCast(words, hn::VecFromMask(Doubles(), hn::Gt(hn::Abs(error), hn::Zero(Doubles())))));
  const auto too_far = hn::And(inexact, hn::ShiftRight<63>(hn::BitCast(words, hn::Xor(sum, error))));
  return hn::DemoteTo(hn::Half<Floats>(),
                      hn::BitCast(Doubles(), hn::Or(hn::Sub(hn::BitCast(words, sum), too_far), inexact)));
}

inline HWY_NOINLINE Vector fused(Vector a, Vector b, Vector c) {
  const Doubles d;
  return hn::Combine(
      Floats(), rounded_to_odd(hn::PromoteUpperTo(d, a), hn::PromoteUpperTo(d, b), hn::PromoteUpperTo(d, c)),
      rounded_to_odd(hn::PromoteLowerTo(d, a), hn::PromoteLowerTo(d, b), hn::PromoteLowerTo(d, c)));
}
#endif

// A NaN wins.
HWY_INLINE Vector larger(Vector left, Vector right) {
  return hn::IfThenElse(hn::Or(hn::Gt(right, left), hn::IsNaN(right)), right, left);
}

// One vector's worth of a row, from `column` on.
struct Whole {
  std::size_t column;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadU(Floats(), row + column); }
  HWY_INLINE void store(Vector value, float* row) const { hn::StoreU(value, Floats(), row + column); }
  HWY_INLINE static std::size_t size() { return kWidth; }
  HWY_INLINE static Vector trim(Vector value) { return value; }
};

// Stores the first `count` elements. AMD's AVX2 takes a dozen cycles over a masked store, so there they go in
// pieces of 4, 2 and 1.
template <class Tag>
HWY_INLINE void store_first(hn::Vec<Tag> value, Tag tag, float* to, std::size_t count) {
  if constexpr (HWY_TARGET != HWY_AVX2) {
    hn::StoreN(value, tag, to, count);
  } else if (count == hn::MaxLanes(tag)) {
    hn::StoreU(value, tag, to);
  } else if constexpr (hn::MaxLanes(Tag()) > 1) {
    const hn::Half<Tag> half;
    constexpr std::size_t kHalf = hn::MaxLanes(half);
    auto rest = hn::LowerHalf(half, value);
    if (count > kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
      to += kHalf;
      count -= kHalf;
    }
    store_first(rest, half, to, count);
  }
}

// The end of a row. What lies beyond it reads as zero, and is never touched.
struct Tail {
  std::size_t column;
  std::size_t count;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadN(Floats(), row + column, count); }
  HWY_INLINE void store(Vector value, float* row) const { store_first(value, Floats(), row + column, count); }
  HWY_INLINE std::size_t size() const { return count; }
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

// The whole of a row of one float.
struct Only {
  static constexpr std::size_t column = 0;

  HWY_INLINE static Vector load(const float* row) { return splat(*row); }
  HWY_INLINE static void store(Vector value, float* row) { *row = hn::GetLane(value); }
};

// As across(), for the rows of a table. Many tables are one float wide, where a Tail costs more than the
// work.
template <class Body>
HWY_INLINE void across_table_row(std::size_t width, const Body& body) {
  width == 1 ? body(Only{}) : across(width, body);
}

HWY_INLINE void copy_row(const float* from, float* to, std::size_t width) {
  across(width, [&](auto at) { at.store(at.load(from), to); });
}

HWY_INLINE void clear_row(float* row, std::size_t width) {
  across(width, [&](auto at) { at.store(zeros(), row); });
}

template <class Tag>
HWY_INLINE float fold_in_halves(Tag /*tag*/, hn::Vec<Tag> strands) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(strands);
  } else {
    const hn::Half<Tag> half;
    return fold_in_halves(half, hn::Add(hn::LowerHalf(half, strands), hn::UpperHalf(half, strands)));
  }
}

template <std::size_t kCount>
HWY_INLINE Vector fold_in_halves(Vector (&strands)[kCount]) {
  HWY_UNROLL(4)
  for (std::size_t half = kCount / 2; half > 0; half /= 2) {
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < half; ++i) strands[i] = hn::Add(strands[i], strands[i + half]);
  }
  return strands[0];
}

// The row sum of term(at), as order.h defines it.
template <class Term>
HWY_INLINE float row_sum(std::size_t width, const Term& term) {
  constexpr std::size_t kVectors = kernel::kStrands / kWidth;
  Vector strands[kVectors];
  HWY_UNROLL(4)
  for (Vector& strand : strands) strand = zeros();
  std::size_t column = 0;
  for (; column + kernel::kStrands <= width; column += kernel::kStrands) {
    HWY_UNROLL(4)
    for (std::size_t v = 0; v < kVectors; ++v)
      strands[v] = hn::Add(strands[v], term(Whole{column + v * kWidth}));
  }
  HWY_UNROLL(4)
  for (std::size_t v = 0; v < kVectors; ++v, column += kWidth) {
    if (column >= width) break;
    const Tail at{column, HWY_MIN(width - column, kWidth)};
    strands[v] = hn::Add(strands[v], at.trim(term(at)));
  }
  return fold_in_halves(Floats(), fold_in_halves(strands));
}

// Four elements from each of rows 0, 4, 8 and so on. Beyond `rows` and `columns` they are zeros.
template <bool kWhole, class Tag>
HWY_INLINE hn::Vec<Tag> load_fours(Tag tag, const float* source, std::size_t stride, std::size_t row,
                                   std::size_t rows, std::size_t columns) {
  if constexpr (hn::MaxLanes(Tag()) > 4) {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours<kWhole>(half, source, stride, row + hn::MaxLanes(half), rows, columns),
                       load_fours<kWhole>(half, source, stride, row, rows, columns));
  } else if constexpr (kWhole) {
    return hn::LoadU(tag, source + row * stride);
  } else {
    return row < rows ? hn::LoadN(tag, source + row * stride, columns) : hn::Zero(tag);
  }
}

struct Fours {
  Vector columns[4];
};

// Up to a vector's worth of rows, and up to four columns. The loads do what would take shuffles across a
// vector, which are slow.
template <bool kWhole>
HWY_INLINE Fours load_turned(const float* source, std::size_t stride, std::size_t rows, std::size_t columns) {
  const Floats d;
  Vector fours[4];
  HWY_UNROLL(4)
  for (std::size_t i = 0; i < 4; ++i) fours[i] = load_fours<kWhole>(d, source, stride, i, rows, columns);
  const Vector low[2] = {hn::InterleaveLower(d, fours[0], fours[2]),
                         hn::InterleaveLower(d, fours[1], fours[3])};
  const Vector high[2] = {hn::InterleaveUpper(d, fours[0], fours[2]),
                          hn::InterleaveUpper(d, fours[1], fours[3])};
  return {{hn::InterleaveLower(d, low[0], low[1]), hn::InterleaveUpper(d, low[0], low[1]),
           hn::InterleaveLower(d, high[0], high[1]), hn::InterleaveUpper(d, high[0], high[1])}};
}

template <bool kWhole>
HWY_INLINE void transpose_four(const float* source, std::size_t stride, std::size_t rows, std::size_t columns,
                               float* target, std::size_t target_stride) {
  const Fours turned = load_turned<kWhole>(source, stride, rows, columns);
  HWY_UNROLL(4)
  for (std::size_t i = 0; i < 4; ++i) {
    if (kWhole || i < columns) hn::StoreU(turned.columns[i], Floats(), target + i * target_stride);
  }
}

// Zeros fill the target's rows up to a whole vector.
inline HWY_NOINLINE void transpose(ConstMatrix source, float* target, std::size_t target_stride) {
  // A cache line's worth of rows at a time, so that each line of the target is written at once.
  for (std::size_t top = 0; top < source.rows; top += kLine) {
    const std::size_t end = HWY_MIN(top + kLine, source.rows);
    for (std::size_t left = 0; left < source.width; left += kLine) {
      for (std::size_t row = top; row < end; row += kWidth) {
        const float* from = &source(row, left);
        float* to = target + left * target_stride + row;
        if (row + kWidth <= end && left + kLine <= source.width) {
          HWY_UNROLL(4)
          for (std::size_t i = 0; i < kLine; i += 4)
            transpose_four<true>(from + i, source.stride, kWidth, 4, to + i * target_stride, target_stride);
          continue;
        }
        for (std::size_t i = 0; i < kLine && left + i < source.width; i += 4)
          transpose_four<false>(from + i, source.stride, end - row, source.width - left - i,
                                to + i * target_stride, target_stride);
      }
    }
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
