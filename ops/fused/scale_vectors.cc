// Learnt vectors that an input scales, and a bias, which is one such vector scaled by 1.

#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// Takes the result's gradient, the scales and the weight.
class ScaleVectorsBackward final : public Op {
 public:
  void run(const Launch& launch) const override {
    const ConstMatrix& scales = launch.x[1];
    launch.kernels.run(kernel::ScaleVectorsBackward{by_vector(launch.x[2], scales.width),
                                                    launch.range.lane_rows, scales, launch.x[0], launch.y[0],
                                                    by_lane(launch.y[1])});
  }
};

Values add_backward(Value dy, Value scales, bool of_scales, Value weight) {
  return dy.graph().add(std::make_shared<ScaleVectorsBackward>(), {dy, scales, weight},
                        {type_if(of_scales, scales), gradient_type(weight)});
}

class ScaleVectors final : public Op {
 public:
  explicit ScaleVectors(size_t count) : count_(count) {}

  Value decompose(const Values& inputs) const override { return reshape(inputs[0], {count_, 1}) * inputs[1]; }
  Values gradients(const Derivation& node) const override {
    return add_backward(node.dy[0], node.x[0], node.wanted[0], node.x[1]);
  }
  void run(const Launch& launch) const override {
    launch.kernels.run(kernel::ScaleVectors{by_vector(launch.x[1], count_), launch.x[0], launch.y[0]});
  }
  Traits traits() const override { return {.parts = count_}; }

 private:
  size_t count_;
};

class AddBias final : public Op {
 public:
  Value decompose(const Values& inputs) const override {
    return inputs[0] + reshape(inputs[1], inputs[0].shape());
  }
  Values gradients(const Derivation& node) const override {
    const Value ones = lift(scalar(node.dy[0].graph(), 1), Level::kSample);
    return {node.dy[0], add_backward(node.dy[0], ones, false, node.x[1])[1]};
  }
  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    launch.kernels.run(
        kernel::Combine{Operator::kAdd, launch.x[0], {launch.x[1].data, y.rows, y.width, 0}, y});
  }
  Traits traits() const override { return {.parts = Traits::kEachElement}; }
};

}  // namespace

Value scale_vectors(Value x, Value weight) {
  x = per_sample(x);
  return emit(ScaleVectors(x.width()), {x, weight}, result_type({x}, vectors_of(x.width(), weight.dim())));
}

Value add_bias(Value x, Value bias) {
  x = per_sample(x);
  return emit(AddBias(), {x, bias}, x.type());
}

}  // namespace lockstep::ir
