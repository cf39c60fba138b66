#include "ops/kernels/cuda/product.h"

namespace lockstep::gpu {
namespace {

// A column for each row of a lane.
template <class T, class View>
Operand<T> by_lane(const View& matrix, const kernel::LinearShape& shape, bool transposed = false) {
  return {static_cast<T*>(matrix.data),    matrix.width, shape.lane_rows, matrix.stride,
          shape.lane_rows * matrix.stride, transposed};
}

// A column for each output.
Operand<const void> shared_by_lanes(const kernel::ConstElements& weight, bool transposed) {
  return {weight.data, weight.width, weight.rows, weight.stride, 0, transposed};
}

}  // namespace

Product forward_product(const kernel::LinearShape& shape, kernel::ConstElements weight,
                        kernel::ConstElements x, kernel::Elements y) {
  return {shared_by_lanes(weight, true),
          by_lane<const void>(x, shape),
          by_lane<float>(y, shape),
          y.rows / shape.lane_rows,
          shape.precision,
          y.element == kernel::Element::kBFloat16};
}

Product input_gradient_product(const kernel::LinearShape& shape, kernel::ConstElements weight,
                               kernel::ConstElements dy, kernel::Elements dx) {
  return {shared_by_lanes(weight, false),
          by_lane<const void>(dy, shape),
          by_lane<float>(dx, shape),
          dy.rows / shape.lane_rows,
          shape.precision,
          dx.element == kernel::Element::kBFloat16};
}

Product weight_gradient_product(const kernel::LinearShape& shape, kernel::ConstElements x,
                                kernel::ConstElements dy, kernel::LaneGradients dweight) {
  return {by_lane<const void>(x, shape),
          by_lane<const void>(dy, shape, true),
          {dweight.first, shape.inputs, shape.outputs, shape.inputs, dweight.lane_stride},
          dy.rows / shape.lane_rows,
          shape.precision};
}

}  // namespace lockstep::gpu
