#include "ops/kernels/cpu/bf16_linear.h"

#include <array>

#include "base/bytes.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/column_sums.h"
#include "ops/kernels/cpu/library_product.h"

namespace lockstep::cpu::bf16 {
namespace {

// Small enough that a tile's result is still in the cache for the loop that follows its product.
constexpr std::size_t kMostTileRows = 256;
constexpr std::size_t kOutputsPerTask = 256;
constexpr std::size_t kNarrow = 32;

// Calls body(rows) for each lane's rows, in tiles of nearly equal height.
template <class Body>
void for_each_tile(std::size_t rows, std::size_t lane_rows, const Body& body) {
  const std::size_t per_lane = ceil_div(lane_rows, kMostTileRows);
  parallel_for(rows / lane_rows * per_lane, [&](std::size_t tile) {
    body(Range{tile * lane_rows / per_lane, (tile + 1) * lane_rows / per_lane});
  });
}

// A matrix's copy in bf16, which is made some rows at a time.
class Rounded {
 public:
  explicit Rounded(ConstMatrix source) : source_(source) {
    // An odd number of cache lines spreads a column over the cache's sets.
    constexpr std::size_t kLine = 32;
    const std::size_t stride = (ceil_div(source.width, kLine) | 1U) * kLine;
    room_ = Array<std::uint16_t>::allocate(source.rows * stride);
    copy_ = {room_.data(), source.rows, source.width, stride};
  }

  HalfMatrix operator[](Range rows) const { return copy_.row_range(rows.begin, rows.end); }
  void make(Range rows) const {
    layer_loops().round_to_bf16(source_.row_range(rows.begin, rows.end), (*this)[rows]);
  }

 private:
  ConstMatrix source_;
  Array<std::uint16_t> room_;
  HalfMatrix copy_;
};

// The weights as the right side of the forward or the backward product. Each strip of its columns is packed
// and multiplied by itself.
class RightSide {
 public:
  RightSide(const kernel::LinearWeights& weights, bool is_forward)
      : weight_(weights.weight),
        depth_(is_forward ? weights.shape.inputs : weights.shape.outputs),
        width_(is_forward ? weights.shape.outputs : weights.shape.inputs),
        is_forward_(is_forward),
        packed_(weights.packed) {
    if (packed_ != nullptr && !is_forward) packed_ += RightSide(weights, true).packed_bytes();
  }

  std::size_t packed_bytes() const { return offset_of(strips() - 1) + packed_size(shape_of(strips() - 1)); }
  void pack_all() const {
    parallel_for(strips(), [&](std::size_t strip) { pack_strip(strip, packed_ + offset_of(strip)); });
  }

  // Calls finish(rows, columns) for each part of y, while it is in the cache.
  template <class Finish>
  void multiply(const Rounded& left, std::size_t lane_rows, const float* bias, Matrix y,
                const Finish& finish) const {
    parallel_for(strips(), [&](std::size_t strip) {
      const Range columns = columns_of(strip);
      const Bytes own = Bytes::allocate(packed_ == nullptr ? packed_size(shape_of(strip)) : 0);
      std::byte* packed = packed_ == nullptr ? own.data() : packed_ + offset_of(strip);
      if (packed_ == nullptr) pack_strip(strip, packed);
      for_each_tile(y.rows, lane_rows, [&](Range rows) {
        multiply_packed(left[rows], packed, bias == nullptr ? nullptr : bias + columns.begin,
                        y.row_range(rows.begin, rows.end).columns(columns.begin, columns.size()));
        finish(rows, columns);
      });
    });
  }

 private:
  static constexpr std::size_t kStripWidth = 128;

  std::size_t strips() const { return ceil_div(width_, kStripWidth); }
  Range columns_of(std::size_t strip) const {
    return Range{0, width_}.piece(strip * kStripWidth, kStripWidth);
  }
  PackedShape shape_of(std::size_t strip) const {
    return {depth_, columns_of(strip).size(), Precision::kBf16};
  }
  std::size_t offset_of(std::size_t strip) const { return strip * packed_size(shape_of(0)); }

  void pack_strip(std::size_t strip, std::byte* packed) const {
    const std::size_t width_stride = is_forward_ ? depth_ : 1;
    pack(shape_of(strip), weight_ + columns_of(strip).begin * width_stride, is_forward_ ? 1 : width_,
         width_stride, packed);
  }

  const float* weight_;
  std::size_t depth_;
  std::size_t width_;
  bool is_forward_;
  std::byte* packed_;  // Null unless it is packed ahead. The forward product's comes first.
};

void weight_gradient(HalfMatrix x, HalfMatrix dy, Matrix dweight) {
  if (x.width >= kNarrow || dy.width <= x.width) return multiply_transposed(dy, x, dweight);
  // oneDNN copies its left side and spreads its right across vectors, so the narrow one goes on the left.
  std::array<float, kNarrow * kOutputsPerTask> room;
  const Matrix turned = packed_matrix(room.data(), dweight.width, dweight.rows);
  multiply_transposed(x, dy, turned);
  for (std::size_t output = 0; output < dweight.rows; ++output) {
    for (std::size_t input = 0; input < dweight.width; ++input)
      dweight(output, input) = turned(input, output);
  }
}

}  // namespace

std::size_t packed_bytes(const kernel::LinearShape& shape) {
  return RightSide({shape}, true).packed_bytes() +
         (shape.input_gradient ? RightSide({shape}, false).packed_bytes() : 0);
}

void pack_weights(const kernel::LinearWeights& weights) {
  RightSide(weights, true).pack_all();
  if (weights.shape.input_gradient) RightSide(weights, false).pack_all();
}

void linear(const kernel::Linear& args) {
  const std::size_t lane_rows = args.weights.shape.lane_rows;
  const Rounded x(args.x);
  for_each_tile(args.x.rows, lane_rows, [&](Range rows) { x.make(rows); });
  RightSide(args.weights, true)
      .multiply(x, lane_rows, args.weights.bias, args.y,
                [&](Range rows, Range columns) { layer_loops().activate(args, rows, columns); });
}

void linear_backward(const kernel::LinearBackward& args) {
  const kernel::LinearShape& shape = args.weights.shape;
  const Rounded x(args.x);
  const Rounded dy(args.dy);
  column_sums(args.dy, shape.lane_rows, {args.dbias}, [&](Range rows, float* band) {
    layer_loops().activate_backward(args, rows, band);
    dy.make(rows);
    x.make(rows);
  });
  const std::size_t per_lane = ceil_div(shape.outputs, kOutputsPerTask);
  parallel_for(args.dy.rows / shape.lane_rows * per_lane, [&](std::size_t task) {
    const std::size_t lane = task / per_lane;
    const Range rows{lane * shape.lane_rows, (lane + 1) * shape.lane_rows};
    const Range outputs = Range{0, shape.outputs}.piece(task % per_lane * kOutputsPerTask, kOutputsPerTask);
    const HalfMatrix own_dy = dy[rows].columns(outputs.begin, outputs.size());
    const Matrix dweight = packed_matrix(args.dweight.of_lane(lane) + outputs.begin * shape.inputs,
                                         outputs.size(), shape.inputs);
    if (!args.adds_to_dweight) return weight_gradient(x[rows], own_dy, dweight);
    const auto room = Array<float>::allocate(dweight.rows * dweight.width);
    const Matrix more = packed_matrix(room.data(), dweight.rows, dweight.width);
    weight_gradient(x[rows], own_dy, more);
    layer_loops().combine({kernel::Operator::kAdd, dweight, more, dweight}, {0, dweight.rows});
  });
  if (args.dx.data == nullptr) return;
  RightSide(args.weights, false).multiply(dy, shape.lane_rows, nullptr, args.dx, [](Range, Range) {});
}

}  // namespace lockstep::cpu::bf16
