// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#undef LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#else
#define LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/bytes.h"
#include "ops/kernels/cpu/block-inl.h"

// A block whose left side has been through a ReLU, so that half of it or more is zero. Each chain leaves out
// those terms, which changes no bit if the right side is finite.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A row has a bit in one word for each element of a slice of the depth. A slice of a span of the right side
// fits the first-level cache.
constexpr std::size_t kSliceDepth = 64;
constexpr std::size_t kSlices = kernel::kBlockDepth / kSliceDepth;

enum class Skipping : std::uint8_t {
  kNone,
  kByGroup,       // A tile leaves out the terms that are zero in all of its rows. Rows often mostly agree.
  kByRow,         // That leaves out all, but needs a load for each multiply-add.
  kEachRowAlone,  // The same, for too few rows to share a slice of the right side.
};

// Which elements of a block's left side are not zero. A NaN is not.
class Nonzeros {
 public:
  // Returns the quickest way to multiply.
  Skipping find(ConstMatrix left) {
    const std::size_t count = mark(left);
    const std::size_t by_group = choose_groups();
    // The cost of a term, in hundredths of a dense one.
    const std::array costs{100 * left.rows * left.width, 117 * by_group, 165 * count};
    const auto best = static_cast<Skipping>(std::ranges::min_element(costs) - costs.begin());
    if (best == Skipping::kByGroup) list_terms();
    return best;
  }

  std::uint64_t slice(std::size_t row, std::size_t first) const { return rows_[row][first / kSliceDepth]; }

  // The rows in the order in which they form groups. The last fills up its group.
  std::size_t row_at(std::size_t place) const { return order_[HWY_MIN(place, order_.size() - 1)]; }

  // The terms of the group from `place` on.
  ChosenTerms terms(std::size_t place) const {
    const Terms& listed = groups_[place / kTileRows];
    return {listed.depths.data(), listed.count};
  }

 private:
  using Bits = std::array<std::uint64_t, kSlices>;
  struct Terms {
    std::size_t count;
    std::array<std::uint8_t, kernel::kBlockDepth> depths;
  };

  static std::size_t count_of(const Bits& bits) {
    std::size_t count = 0;
    for (const std::uint64_t word : bits) count += hwy::PopCount(word);
    return count;
  }

  std::size_t mark(ConstMatrix left) {
    if (rows_.empty()) rows_ = Array<Bits>::allocate(left.rows);
    std::size_t count = 0;
    for (std::size_t r = 0; r < left.rows; ++r) {
      Bits bits{};
      const float* later = left.row(HWY_MIN(r + 4, left.rows - 1));
      for (std::size_t k = 0; k < left.width; k += kSliceDepth) {
        prefetch_row(later + k, kSliceDepth);
        const auto add = [&, row = &left(r, k)](auto at) {
          bits[k / kSliceDepth] |= hn::BitsFromMask(Floats(), hn::Not(hn::Eq(at.load(row), zeros())))
                                   << at.column;
        };
        if (k + kSliceDepth > left.width) {
          across(left.width - k, add);
          break;
        }
        HWY_UNROLL(8)
        for (std::size_t column = 0; column < kSliceDepth; column += kWidth) add(Whole{column});
      }
      count += count_of(rows_[r] = bits);
    }
    return count;
  }

  Bits in_any(std::size_t place) const {
    Bits any{};
    for (std::size_t i = place; i < place + kTileRows; ++i) {
      for (std::size_t word = 0; word < kSlices; ++word) any[word] |= rows_[row_at(i)][word];
    }
    return any;
  }

  std::size_t terms_by_group() const {
    std::size_t count = 0;
    for (std::size_t place = 0; place < order_.size(); place += kTileRows) count += count_of(in_any(place));
    return count * kTileRows;
  }

  // Neighbouring samples tend to agree, and so do units that are equally often at work. Returns the terms.
  std::size_t choose_groups() {
    if (order_.empty()) order_ = Array<std::uint32_t>::allocate(rows_.size());
    std::iota(order_.begin(), order_.end(), 0);
    const std::size_t as_they_lie = terms_by_group();
    std::array<std::uint32_t, kernel::kBlockDepth + 1> places{};
    for (const Bits& row : rows_) ++places[count_of(row)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
    for (std::uint32_t r = 0; r < rows_.size(); ++r) order_[places[count_of(rows_[r])]++] = r;
    if (const std::size_t sorted = terms_by_group(); 100 * sorted < 95 * as_they_lie) return sorted;
    std::iota(order_.begin(), order_.end(), 0);
    return as_they_lie;
  }

  void list_terms() {
    if (groups_.empty()) groups_ = Array<Terms>::allocate(ceil_div(rows_.size(), kTileRows));
    for (std::size_t place = 0; place < rows_.size(); place += kTileRows) {
      Terms& listed = groups_[place / kTileRows];
      std::uint8_t* next = listed.depths.data();
      for (std::size_t first = 0; std::uint64_t rest : in_any(place)) {
        for (; rest != 0; rest &= rest - 1)
          *next++ = static_cast<std::uint8_t>(first + hwy::Num0BitsBelowLS1Bit_Nonzero64(rest));
        first += kSliceDepth;
      }
      listed.count = static_cast<std::size_t>(next - listed.depths.data());
    }
  }

  Array<Bits> rows_;
  Array<Terms> groups_;
  Array<std::uint32_t> order_;
};

// Of a packed right side. A sum that overflows makes it false too, which only costs time.
inline bool is_finite(Right right, std::size_t depth, std::size_t width) {
  Tile<1, kSpanVectors> sums;
  sums.clear();
  for (std::size_t column = 0; column < width; column += kPanelWidth) {
    const float* panel = right.data + column / kPanelWidth * right.panel_step;
    std::size_t k = 0;
    for (constexpr std::size_t kRows = kSpanWidth / kPanelWidth;
         column + kPanelWidth <= width && k + kRows <= depth; k += kRows)
      sums.each([&](Vector& sum, std::size_t, std::size_t at) {
        sum = hn::Add(sum, Whole{at}.load(panel + k * kPanelWidth));
      });
    for (; k < depth; ++k) {
      sums.each([&](Vector& sum, std::size_t, std::size_t at) {
        if (at < HWY_MIN(kPanelWidth, width - column))
          sum = hn::Add(sum, Whole{at}.load(panel + k * kPanelWidth));
      });
    }
  }
  bool finite = true;
  sums.each([&](Vector& sum, std::size_t, std::size_t) {
    finite = finite && hn::AllTrue(Floats(), hn::IsFinite(sum));
  });
  return finite;
}

// Takes the chains of some rows of a span through the slice from `first` on. Between slices they wait.
template <bool kFullDepth>
HWY_NOINLINE void multiply_slice(const Block& shared_span, const Nonzeros& nonzeros, Range rows,
                                 std::size_t first, float* waiting, Packer& next) {
  const Block span = shared_span;  // A copy that stores cannot alias.
  const bool is_last = first + kSliceDepth >= span.depth;
  const float* right = span.right.data + first * kPanelWidth;
  for (std::size_t row = rows.begin; row < rows.end; ++row, waiting += kSpanWidth) {
    Group<1> group(span, [&](std::size_t /*only*/) { return row; });
    group.left[0] += first;
    next.step();
    prefetch_row(group.left[0] + 2 * span.left.row_step, kSliceDepth);
    if (is_last) prefetch_row(group.y[0] + 2 * span.y.stride, kSpanWidth);
    Tile<1, kSpanVectors> tile;
    first == 0 ? tile.clear() : tile.load(&waiting, 0);
    for (std::uint64_t rest = nonzeros.slice(row, first); rest != 0; rest &= rest - 1) {
      const std::size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(rest);
      const float* terms = right + k * kPanelWidth;
      asm("" : "+r"(terms));  // An address with an index costs x86 an extra operation in each multiply.
      tile.extend(group, k, terms, kFullDepth ? panel_floats(kernel::kBlockDepth) : span.right.panel_step);
    }
    if (is_last) {
      tile.finish(span, group, 0, Whole{0});
    } else {
      tile.each([&](Vector& chain, std::size_t, std::size_t column) { Whole{column}.store(chain, waiting); });
    }
  }
}

// For both of these, the right side is packed, and the left is plain.
inline void multiply_each_row_alone(const Block& block) {
  std::array<std::uint8_t, kernel::kBlockDepth> depths{};
  for (std::size_t row = 0; row < block.y.rows; ++row) {
    const Group<1> group(block, [&](std::size_t /*only*/) { return row; });
    std::size_t count = 0;
    for (std::size_t k = 0; k < block.depth; ++k) {
      depths[count] = static_cast<std::uint8_t>(k);
      count += std::bit_cast<std::uint32_t>(group.left[0][k]) << 1U == 0 ? 0 : 1;  // Quicker than as a float.
    }
    multiply_group(block, group, ChosenTerms(depths.data(), count), nullptr);
  }
}

inline void multiply_row_by_row(const Block& block, const Nonzeros& nonzeros, Packer& next) {
  constexpr std::size_t kRowsAtOnce = 256;
  const auto waiting = Array<float>::allocate(kRowsAtOnce * kSpanWidth);
  const auto multiply = block.depth == kernel::kBlockDepth ? multiply_slice<true> : multiply_slice<false>;
  const std::size_t spans = block.y.width / kSpanWidth;
  next.spread_over(spans * ceil_div(block.depth, kSliceDepth) * block.y.rows);
  for (std::size_t top = 0; top < block.y.rows; top += kRowsAtOnce) {
    for (std::size_t span = 0; span < spans; ++span) {
      for (std::size_t first = 0; first < block.depth; first += kSliceDepth) {
        multiply(block.columns({span * kSpanWidth, (span + 1) * kSpanWidth}), nonzeros,
                 Range{0, block.y.rows}.piece(top, kRowsAtOnce), first, waiting.data(), next);
      }
    }
  }
  if (spans * kSpanWidth < block.y.width)
    multiply_rows<AllTerms>(block.columns({spans * kSpanWidth, block.y.width}), {0, block.y.rows});
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
