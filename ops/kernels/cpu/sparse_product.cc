#include "ops/kernels/cpu/sparse_product.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/bytes.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/sparse_product.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/sparse_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// The partial sums of this many columns stay in the second-level cache.
constexpr std::size_t kStripWidth = 512;

// Of up to `count` from `first`, as many as there are.
ConstMatrix some_rows(ConstMatrix matrix, std::size_t first, std::size_t count) {
  return matrix.row_range(std::min(first, matrix.rows), std::min(first + count, matrix.rows));
}

template <class View>
View some_columns(View matrix, std::size_t first, std::size_t count) {
  first = std::min(first, matrix.width);
  return matrix.columns(first, std::min(count, matrix.width - first));
}

// A packed right side is its blocks of depth in order, each with its panels in order.
std::size_t packed_floats(std::size_t depth, std::size_t width) {
  return round_up(depth, kBlockDepth) * round_up(width, kPanelWidth);
}

// Columns beyond the source's, up to a whole vector, become zeros.
void pack_panel(ConstMatrix source, float* panel) {
  for (std::size_t k = 0; k < source.rows; ++k) {
    across(source.width,
           [&](auto at) { Whole{at.column}.store(at.load(source.row(k)), panel + k * kPanelWidth); });
  }
}

void pack(ConstMatrix matrix, bool transpose, float* packed) {
  const std::size_t depth = transpose ? matrix.width : matrix.rows;
  const std::size_t width = transpose ? matrix.rows : matrix.width;
  for (std::size_t k = 0; k < depth; k += kBlockDepth) {
    for (std::size_t n = 0; n < width; n += kPanelWidth, packed += kPanelFloats) {
      if (transpose) {
        transpose_padded(some_columns(some_rows(matrix, n, kPanelWidth), k, kBlockDepth), packed,
                         kPanelWidth);
      } else {
        pack_panel(some_columns(some_rows(matrix, k, kBlockDepth), n, kPanelWidth), packed);
      }
    }
  }
}

// The room that a product with a result of this shape works in.
class Room {
 public:
  explicit Room(Matrix result)
      : rows_(round_up(result.rows, kGroupRows)),
        order_(Array<std::uint32_t>::filled(rows_, 0)),
        nonzero_(Array<std::uint64_t>::filled(rows_, 0)),
        partial_(Array<float>::allocate(rows_ * round_up(std::min(result.width, kStripWidth), kPanelWidth))) {
    std::iota(order_.begin(), order_.begin() + result.rows, 0);
  }

  // Puts rows that are as full as each other in the first block side by side, so that groups share more
  // loads.
  void sort_rows(ConstMatrix first_block) const {
    mark(first_block);
    std::ranges::sort(order_.span().first(first_block.rows), {},
                      [&](std::uint32_t row) { return std::pair(std::popcount(nonzero_[row]), row); });
  }

  // Multiplies a block of the left side into each panel of a strip of the result. panel_at(n) gives the right
  // side's.
  template <class PanelAt>
  HWY_INLINE void multiply(Block block, Matrix strip, Lookahead& lookahead, const PanelAt& panel_at) const {
    if (block.last) lookahead.add(strip);
    lookahead.spread_over(rows_ / kGroupRows * ceil_div(strip.width, kPanelWidth));
    mark(block.left);
    block.order = order_.data();
    block.nonzero = nonzero_.data();
    for (std::size_t n = 0; n < strip.width; n += kPanelWidth) {
      block.panel = panel_at(n);
      block.partial = &partial_[n * rows_];
      block.result = some_columns(strip, n, kPanelWidth);
      multiply_block(block, lookahead);
      if (block.bias != nullptr) block.bias += kPanelWidth;
    }
  }

 private:
  // A NaN is not zero.
  void mark(ConstMatrix block) const {
    for (std::size_t r = 0; r < block.rows; ++r) {
      const float* row = block.row(order_[r]);
      std::uint64_t bits = 0;
      across(block.width, [&](auto at) {
        bits |= hn::BitsFromMask(Floats(), hn::Not(hn::Eq(at.load(row), zeros()))) << at.column;
      });
      nonzero_[r] = bits;
    }
  }

  std::size_t rows_;
  Array<std::uint32_t> order_;
  Array<std::uint64_t> nonzero_;

  Array<float> partial_;
};

void multiply(ConstMatrix x, const float* packed, const float* bias, bool relu, Matrix y) {
  const Room room(y);
  const std::size_t block_floats = packed_floats(kBlockDepth, y.width);
  for (std::size_t column = 0; column < y.width; column += kStripWidth) {
    const Matrix strip = some_columns(y, column, kStripWidth);
    const float* panels = packed + column * kBlockDepth;
    for (std::size_t k = 0; k < x.width; k += kBlockDepth, panels += block_floats) {
      const bool last = k + kBlockDepth >= x.width;

      Lookahead lookahead;
      if (!last) lookahead.add({panels + block_floats, 1, packed_floats(kBlockDepth, strip.width), 0});
      lookahead.add(some_columns(x, k + kBlockDepth, kBlockDepth));
      room.multiply({.left = some_columns(x, k, kBlockDepth),
                     .first = k == 0,
                     .last = last,
                     .bias = bias == nullptr ? nullptr : bias + column,
                     .relu = relu},
                    strip, lookahead, [&](std::size_t n) {
                      return ConstMatrix{panels + n * kBlockDepth, kBlockDepth, kPanelWidth, kPanelWidth};
                    });
    }
  }
}

void weight_gradient(const kernel::LinearBackward& args) {
  const Matrix dy = args.dy;
  const Matrix dweight = packed_matrix(args.dweight.first, dy.width, args.x.width);
  const Room room(dweight);
  const auto panel = Array<float>::allocate(kPanelFloats);
  const auto turned = Array<float>::allocate(round_up(dy.width, kWidth) * kBlockDepth);
  for (std::size_t column = 0; column < dweight.width; column += kStripWidth) {
    const ConstMatrix x = some_columns(args.x, column, kStripWidth);
    for (std::size_t r = 0; r < dy.rows; r += kBlockDepth) {
      const std::size_t end = std::min(r + kBlockDepth, dy.rows);
      if (column == 0) layer_loops().mask_and_add(args, {r, end});
      transpose_padded(dy.row_range(r, end), turned.data(), kBlockDepth);
      const ConstMatrix block{turned.data(), dy.width, end - r, kBlockDepth};
      if (r == 0 && column == 0) room.sort_rows(block);
      Lookahead lookahead;
      for (const ConstMatrix read : {x, args.y, ConstMatrix(dy)})
        lookahead.add(some_rows(read, end, kBlockDepth));
      room.multiply({.left = block, .first = r == 0, .last = end == dy.rows},
                    some_columns(dweight, column, kStripWidth), lookahead, [&](std::size_t n) {
                      const ConstMatrix in_place = some_columns(x.row_range(r, end), n, kPanelWidth);
                      if (in_place.width % kWidth == 0) return in_place;
                      pack_panel(in_place, panel.data());
                      return ConstMatrix{panel.data(), in_place.rows, kPanelWidth, kPanelWidth};
                    });
    }
  }
}

const SparseLoops* sparse_table() {
  static constexpr SparseLoops kLoops{packed_floats, pack, multiply, weight_gradient};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(sparse_table);
const SparseLoops& sparse_loops() { return *HWY_DYNAMIC_DISPATCH(sparse_table)(); }

}  // namespace lockstep::cpu
#endif
