#include "ops/kernels/cpu/linear.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "devices/thread_pool.h"
#include "ops/kernels/cpu/bf16_linear.h"
#include "ops/kernels/cpu/column_sums.h"
#include "ops/kernels/cpu/product.h"

namespace lockstep::cpu {
namespace {

using kernel::Function;

// A product packs a piece of the weights at a time, in the cache, for 2% of its work on 256 rows. So they are
// packed as a whole only if lanes are short, or if they serve many steps.
bool packs_ahead(const kernel::LinearShape& shape) {
  constexpr std::size_t kFewestRows = 128;
  return shape.constant_weights || shape.lane_rows < kFewestRows;
}

Side weight_side(const kernel::LinearWeights& weights, bool transposed) {
  return {{weights.weight, weights.shape.outputs, weights.shape.inputs, weights.shape.inputs}, transposed};
}

// Each is null unless the weights are packed ahead.
float* forward_weights(const kernel::LinearWeights& weights) {
  return packs_ahead(weights.shape) ? reinterpret_cast<float*>(weights.packed) : nullptr;
}
float* backward_weights(const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  return forward_weights(weights) != nullptr
             ? forward_weights(weights) + product_loops().packed_floats(shape.inputs, shape.outputs)
             : nullptr;
}

// Of weights that serve many steps, a float after the packed ones says whether all are finite. Null for
// others.
float* finite_flag(const kernel::LinearWeights& weights) {
  const kernel::LinearShape& shape = weights.shape;
  return shape.constant_weights && !shape.input_gradient && shape.rectified_input ? backward_weights(weights)
                                                                                  : nullptr;
}

}  // namespace

std::size_t packed_bytes(const kernel::LinearShape& shape) {
  if (shape.streamed_weights) return 0;
  if (shape.precision == Precision::kBf16) return bf16::packed_bytes(shape);
  if (!packs_ahead(shape)) return 0;
  const auto floats = product_loops().packed_floats;
  return sizeof(float) * (floats(shape.inputs, shape.outputs) +
                          (shape.input_gradient ? floats(shape.outputs, shape.inputs) : 1));
}

void pack_weights(const kernel::LinearWeights& weights) {
  if (weights.packed == nullptr) return;
  if (weights.shape.precision == Precision::kBf16) return bf16::pack_weights(weights);
  if (!packs_ahead(weights.shape)) return;
  product_loops().pack(weight_side(weights, true), forward_weights(weights));
  if (float* flag = finite_flag(weights)) {
    const std::span all(weights.weight, weights.shape.inputs * weights.shape.outputs);
    *flag = std::ranges::all_of(all, [](float weight) { return std::isfinite(weight); }) ? 1 : 0;
  }
  if (weights.shape.input_gradient)
    product_loops().pack(weight_side(weights, false), backward_weights(weights));
}

void linear(const kernel::Linear& args) {
  const kernel::LinearWeights& weights = args.weights;
  if (weights.shape.precision == Precision::kBf16) return bf16::linear(args);
  Product product{.a = {args.x},
                  .b = weight_side(weights, true),
                  .y = args.y,
                  .packed_b = forward_weights(weights),
                  .bias = weights.bias,
                  .relu = args.activation == Function::kRelu,
                  .sparse = weights.shape.rectified_input,
                  .is_b_finite = finite_flag(weights) != nullptr && *finite_flag(weights) == 1};
  if (is_gelu(args.activation) || args.noise.threshold > 0)
    product.finish = [&args](Range rows, Range columns) { layer_loops().activate(args, rows, columns); };
  multiply(product);
}

void linear_backward(const kernel::LinearBackward& args) {
  const kernel::LinearShape& shape = args.weights.shape;
  if (shape.precision == Precision::kBf16) return bf16::linear_backward(args);
  column_sums(args.dy, shape.lane_rows, {args.dbias},
              [&](Range rows, float* band) { layer_loops().activate_backward(args, rows, band); });
  parallel_for(args.dy.rows / shape.lane_rows, [&](std::size_t lane) {
    const Range rows{lane * shape.lane_rows, (lane + 1) * shape.lane_rows};
    multiply({.a = {args.dy.row_range(rows.begin, rows.end), true},
              .b = {args.x.row_range(rows.begin, rows.end)},
              .y = packed_matrix(args.dweight.of_lane(lane), shape.outputs, shape.inputs),
              .sparse = shape.rectified_output && !args.adds_to_dweight,
              .adds = args.adds_to_dweight});
  });
  if (args.dx.data == nullptr) return;
  multiply({.a = {args.dy},
            .b = weight_side(args.weights, false),
            .y = args.dx,
            .packed_b = backward_weights(args.weights),
            .sparse = shape.rectified_output});
}

}  // namespace lockstep::cpu
