#include <algorithm>

#include "base/bytes.h"
#include "ops/kernels/cpu/product.h"
#include "ops/kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/product_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/sparse_block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

using kernel::kBlockDepth;

static_assert(HWY_TARGET < HWY_EMU128, "Highway's emulated vectors do not overflow as IEEE 754 says");

// A block of so many columns of the right side stays in the second-level cache, beside the next.
constexpr std::size_t kStripWidth = 16 * kWidth;

// A packed right side is its blocks of depth in order, each with its panels in order.
std::size_t block_floats(std::size_t depth, std::size_t width) {
  return ceil_div(width, kPanelWidth) * panel_floats(depth);
}

std::size_t packed_floats(std::size_t depth, std::size_t width) {
  const std::size_t rest = depth % kBlockDepth;
  return depth / kBlockDepth * block_floats(kBlockDepth, width) + (rest > 0 ? block_floats(rest, width) : 0);
}

Packer block_packer(Side b, float* packed) {
  return {b, packed, kPanelWidth, panel_floats(b.rows()), Packer::Order::kAsStored};
}

void pack(Side b, float* packed) {
  for (std::size_t k = 0; k < b.rows(); k += kBlockDepth, packed += block_floats(kBlockDepth, b.width()))
    block_packer(b.part(Range{0, b.rows()}.piece(k, kBlockDepth), {0, b.width()}), packed).finish();
}

// Some rows and columns of a product: for each block of depth, a strip of the columns at a time.
class Task {
 public:
  Task(const Product& product, Range rows, Range columns)
      : product_(product), rows_(rows), columns_(columns), depth_{0, product.b.rows()} {
    const std::size_t block_depth = std::min(depth_.size(), kBlockDepth);
    left_stride_ = round_up(block_depth, kLine) + kLine;
    const std::size_t left_floats = product.a.transposed ? rows.size() * left_stride_ : 0;
    const std::size_t right_floats =
        product.packed_b == nullptr ? block_floats(block_depth, std::min(columns.size(), kStripWidth)) : 0;
    const std::size_t floats = left_floats + 2 * right_floats;
    if (floats > std::size(small_room_)) room_ = Array<float>::allocate(floats);
    left_room_ = room_.empty() ? small_room_ : room_.data();
    strip_room_ = left_room_ + left_floats;
    spare_room_ = strip_room_ + right_floats;
  }

  void run() {
    begin_to_pack(depth_.piece(0, kBlockDepth), columns_.piece(columns_.begin, kStripWidth));
    for (std::size_t k = 0; k < depth_.end; k += kBlockDepth) {
      const Range depth = depth_.piece(k, kBlockDepth);
      const ConstMatrix left = left_of(depth);
      const Skipping skipping = way_to_skip(left);
      for (std::size_t n = columns_.begin; n < columns_.end; n += kStripWidth)
        multiply_strip(left, skipping, depth, columns_.piece(n, kStripWidth));
    }
  }

 private:
  // A transposed one is there only as far as its packer has come.
  ConstMatrix left_of(Range depth) {
    const Side a = product_.a.part(rows_, depth);
    if (!a.transposed) return a.stored;
    foresight_.left = {a, left_room_, left_stride_, kPanelWidth, Packer::Order::kRowByRow};
    return {left_room_, a.rows(), a.width(), left_stride_};
  }

  Skipping way_to_skip(ConstMatrix left) {
    // With less, finding the zeros and checking the right side cost more than skipping saves.
    constexpr std::size_t kFewestRows = 16;
    constexpr std::size_t kFewestColumns = 64;
    if (!product_.sparse || columns_.size() < kFewestColumns) return Skipping::kNone;
    // A few rows take as long as it does to read the right side, so each term that is left out counts.
    constexpr std::size_t kMostRowsAlone = 3;
    if (left.rows <= kMostRowsAlone && product_.is_b_finite) return Skipping::kEachRowAlone;
    if (left.rows < kFewestRows) return Skipping::kNone;
    foresight_.left.finish();
    return nonzeros_.find(left);
  }

  void begin_to_pack(Range depth, Range strip) {
    if (product_.packed_b == nullptr)
      foresight_.next_strip = block_packer(product_.b.part(depth, strip), spare_room_);
  }

  // The strips must be asked for in order.
  Right right_of(Range depth, Range strip) {
    const std::size_t panel_step = panel_floats(depth.size());
    if (product_.packed_b != nullptr) {
      return {product_.packed_b + packed_floats(depth.begin, product_.b.width()) +
                  block_floats(depth.size(), strip.begin),
              kPanelWidth, panel_step};
    }
    foresight_.next_strip.finish();
    std::swap(strip_room_, spare_room_);
    const bool is_last = strip.end == columns_.end;
    begin_to_pack(is_last ? depth_.piece(depth.end, kBlockDepth) : depth,
                  columns_.piece(is_last ? columns_.begin : strip.end, kStripWidth));
    return {strip_room_, kPanelWidth, panel_step};
  }

  void multiply_strip(ConstMatrix left, Skipping skipping, Range depth, Range strip) {
    const bool is_last = depth.end == depth_.end;
    const Block block{.left = plain(left),
                      .right = right_of(depth, strip),
                      .depth = depth.size(),
                      .y = cut(product_.y, rows_, strip),
                      .join = depth.begin == 0 && !product_.adds ? Join::kFirst : Join::kAdd,
                      .bias = is_last && product_.bias != nullptr ? product_.bias + strip.begin : nullptr,
                      .relu = is_last && product_.relu};
    const auto finish = [&](Range rows) {
      if (is_last && product_.finish)
        product_.finish({rows_.begin + rows.begin, rows_.begin + rows.end}, strip);
    };
    if (skipping != Skipping::kNone && !product_.is_b_finite &&
        !is_finite(block.right, block.depth, strip.size()))
      skipping = Skipping::kNone;
    if (skipping == Skipping::kEachRowAlone) {
      multiply_each_row_alone(block);
      return finish({0, left.rows});
    }
    if (skipping == Skipping::kByRow) {
      multiply_row_by_row(block, nonzeros_, foresight_.next_strip);
      return finish({0, left.rows});
    }
    foresight_.next_strip.spread_over(left.rows / kTileRows * (strip.size() / kPanelWidth));
    for (std::size_t place = 0; place < left.rows; place += kTileRows) {
      const Range places = Range{0, left.rows}.piece(place, kTileRows);
      if (skipping == Skipping::kNone) {
        foresight_.left.finish_rows(places.end);
        multiply_rows<AllTerms>(block, places, &foresight_);
        finish(places);
        continue;
      }
      multiply_group(block,
                     Group<kTileRows>(block, [&](std::size_t i) { return nonzeros_.row_at(place + i); }),
                     nonzeros_.terms(place), &foresight_);
      for (std::size_t i = places.begin; i < places.end; ++i)
        finish({nonzeros_.row_at(i), nonzeros_.row_at(i) + 1});
    }
  }

  const Product& product_;
  Range rows_;
  Range columns_;
  Range depth_;
  Foresight foresight_;
  Nonzeros nonzeros_;
  // A small product would take longer to allocate its room than to multiply.
  alignas(64) float small_room_[4096];
  Array<float> room_;
  std::size_t left_stride_;
  float* left_room_;
  float* strip_room_;
  float* spare_room_;  // For the next strip.
};

// The chains of one row and a vector's worth of columns, whose weights are turned in registers. They lie in a
// row for each column, and those of the next columns follow them.
template <bool kWhole>
HWY_INLINE Vector chain_of_row(const float* left, ConstMatrix weights, Range depth) {
  const float* ahead = weights.row(kWidth) + depth.begin * kWidth;
  Vector chain = zeros();
  for (std::size_t k = depth.begin; k < depth.end; k += 4, ahead += 4 * kWidth) {
    HWY_UNROLL(4)
    for (std::size_t line = 0; line < 4 * kWidth; line += kLine) __builtin_prefetch(ahead + line);
    const std::size_t count = kWhole ? 4 : HWY_MIN(depth.end - k, 4);
    const Fours turned = load_turned<kWhole>(weights.data + k, weights.stride, weights.rows, count);
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < 4; ++i) {
      if (i < count) chain = fused(splat(left[k + i]), turned.columns[i], chain);
    }
  }
  return chain;
}

// A single row reads each weight once, so packing them would take longer than the product.
void multiply_one_row(const Product& product, Range columns) {
  const Range all{0, product.b.rows()};
  for (std::size_t column = columns.begin; column < columns.end; column += kWidth) {
    const Tail at{0, HWY_MIN(columns.end - column, kWidth)};
    const ConstMatrix weights = product.b.stored.row_range(column, column + at.count);
    Vector sum = zeros();
    for (std::size_t k = 0; k < all.end; k += kBlockDepth) {
      const Range depth = all.piece(k, kBlockDepth);
      sum = hn::Add(sum, at.count == kWidth && depth.size() % 4 == 0
                             ? chain_of_row<true>(product.a.stored.data, weights, depth)
                             : chain_of_row<false>(product.a.stored.data, weights, depth));
    }
    if (product.bias != nullptr) sum = hn::Add(sum, at.load(product.bias + column));
    at.store(product.relu ? relu(sum).vector : sum, product.y.data + column);
  }
  if (product.finish) product.finish({0, 1}, columns);
}

void multiply(const Product& product, Range rows, Range columns) {
  if (product.y.rows == 1 && product.b.transposed && product.packed_b == nullptr)
    return multiply_one_row(product, columns);
  Task(product, rows, columns).run();
}

const ProductLoops* product_table() {
  static_assert(kColumnsApart % kPanelWidth == 0 && kStripWidth % kSpanWidth == 0);
  static constexpr ProductLoops kLoops{packed_floats, pack, multiply};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(product_table);
const ProductLoops& product_loops() { return *HWY_DYNAMIC_DISPATCH(product_table)(); }

}  // namespace lockstep::cpu
#endif
