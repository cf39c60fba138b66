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

PackedShape forward_shape(const kernel::LinearShape& shape) {
  return {shape.inputs, shape.outputs, Precision::kBf16};
}
PackedShape backward_shape(const kernel::LinearShape& shape) {
  return {shape.outputs, shape.inputs, Precision::kBf16};
}

// The forward product's weights come first.
std::byte* backward_room(const kernel::LinearWeights& weights) {
  return weights.packed + packed_size(forward_shape(weights.shape));
}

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
  return packed_size(forward_shape(shape)) + (shape.input_gradient ? packed_size(backward_shape(shape)) : 0);
}

void pack_weights(const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  pack(forward_shape(shape), weights.weight, 1, shape.inputs, weights.packed);
  if (shape.input_gradient)
    pack(backward_shape(shape), weights.weight, shape.inputs, 1, backward_room(weights));
}

void linear(const kernel::Linear& args) {
  for_each_tile(args.y.rows, args.weights.shape.lane_rows, [&](Range rows) {
    const Rounded x(args.x.row_range(rows.begin, rows.end));
    x.make({0, rows.size()});
    multiply_packed(x[{0, rows.size()}], args.weights.packed, args.weights.bias,
                    args.y.row_range(rows.begin, rows.end));
    layer_loops().activate(args, rows, {0, args.y.width});
  });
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
  const std::byte* room = backward_room(args.weights);
  for_each_tile(args.dy.rows, shape.lane_rows, [&](Range rows) {
    multiply_packed(dy[rows], room, nullptr, args.dx.row_range(rows.begin, rows.end));
  });
}

}  // namespace lockstep::cpu::bf16
