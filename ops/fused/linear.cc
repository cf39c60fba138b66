#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

kernel::LinearWeights weights_of(const kernel::LinearShape& shape, const Matrix& weight, const float* bias,
                                 const Matrix& packed) {
  return {shape, weight.data, bias, reinterpret_cast<std::byte*>(packed.data)};
}

Multiplication multiplication_of(const Linear& linear, bool rectified) {
  using enum Multiplication::Kind;
  return {1, linear.vectors, linear.shape.inputs, linear.shape.outputs, rectified ? kRectified : kDense};
}

class PackWeight final : public Op {
 public:
  explicit PackWeight(const kernel::LinearShape& shape) : shape_(shape) {}

  void run(const Launch& launch) const override {
    launch.kernels.run(kernel::PackWeights{weights_of(shape_, launch.x[0], nullptr, launch.y[0])});
  }
  Traits traits() const override { return {.differentiable = false}; }

 private:
  kernel::LinearShape shape_;
};

}  // namespace

Value linear(Value x, size_t vectors, Value weight, Value bias, const Shape& result) {
  Linear linear;
  linear.vectors = vectors;
  linear.shape = {.inputs = weight.shape()[1], .outputs = weight.shape()[0]};
  x = per_sample(x);
  return x.graph().add(std::make_shared<Linear>(linear), {x, weight, bias, {}, {}},
                       {result_type({x}, result), {}, {}, {}})[0];
}

Value packed_weight(Value weight, const kernel::LinearShape& shape, size_t floats) {
  return emit(PackWeight(shape), {weight}, {{floats}});
}

Value Linear::decompose(const Values& inputs) const {
  const Value y = product({"vi", "oi", "vo"}, reshape(inputs[kX], {vectors, shape.inputs}), inputs[kWeight]);
  return inputs[kBias] ? y + inputs[kBias] : y;
}

void Linear::run(const Launch& launch) const {
  const auto rows = [&](const Matrix& matrix) { return by_vector(matrix, vectors); };
  kernel::LinearShape of_lane = shape;
  of_lane.lane_rows = launch.range.lane_rows * vectors;
  launch.kernels.run(
      kernel::Linear{weights_of(of_lane, launch.x[kWeight], launch.x[kBias].data, launch.x[kPacked]),
                     rows(launch.x[kX]),
                     rows(launch.y[kY]),
                     activation,
                     noise_at(noise, launch.range),
                     rows(launch.y[kSlopes]),
                     {launch.narrow.has_input(kX), launch.narrow.has_output(kY)},
                     {rows(launch.x[kOther]), rows(launch.y[kSum]), rows(launch.y[kRoundedSum])}});
}

Traits Linear::traits() const {
  return {.packed = packed_if_many(vectors, {bits(kX, kOther), bits(kY, kSlopes, kSum, kRoundedSum)}),
          .narrow = {bits(kX), bits(kY, kSlopes)},
          .factors = bits(kX),
          .can_round_sum = adds_residual,
          .parts = vectors};
}

std::vector<Multiplication> Linear::multiplications() const {
  return {multiplication_of(*this, shape.rectified_input)};
}

Values Linear::gradients(const Derivation& node) const {
  const Value kept = activation == Function::kRelu ? node.y[kY] : node.y[kSlopes];
  return node.y[kY].graph().add(std::make_shared<LinearBackward>(*this),
                                {node.dy[kY], node.x[kX], node.x[kWeight], node.x[kPacked], kept, {}},
                                {type_if(shape.input_gradient, node.x[kX]), gradient_type(node.x[kWeight]),
                                 gradient_type(node.x[kBias])});
}

void LinearBackward::run(const Launch& launch) const {
  const auto rows = [&](const Matrix& matrix) { return by_vector(matrix, forward.vectors); };
  const Operands& narrow = launch.narrow;
  kernel::LinearShape shape = forward.shape;
  shape.lane_rows = launch.range.lane_rows * forward.vectors;
  launch.kernels.run(kernel::LinearBackward{
      weights_of(shape, launch.x[kWeight], nullptr, launch.x[kPacked]),
      rows(launch.x[kX]),
      rows(launch.x[kKept]),
      rows(launch.x[kDy]),
      rows(launch.y[0]),
      by_lane(launch.y[1]),
      by_lane(launch.y[2]),
      forward.activation,
      noise_at(forward.noise, launch.range),
      rows(launch.x[kKept]),
      {narrow.has_input(kX), narrow.has_input(kKept), narrow.has_input(kDy), narrow.has_output(0)},
      false,
      accumulates,
      spares_dy});
}

Traits LinearBackward::traits() const {
  const bool changes_dy = forward.activation != Function::kIdentity || forward.drops();
  return {.packed = packed_if_many(forward.vectors, {bits(kDy, kX, kKept, kOther), 1}),
          .narrow = {bits(kDy, kX, kKept), accumulates ? 0U : 1U},
          .factors = bits(kX),
          .overwrites = changes_dy && !spares_dy ? bits(kDy) : 0,
          .overwrites_narrow = changes_dy ? bits(kDy) : 0,
          .in_place = accumulates ? std::optional<size_t>(kOther) : std::nullopt};
}

// One for the weight, and one for an input that has a gradient.
std::vector<Multiplication> LinearBackward::multiplications() const {
  return std::vector(forward.shape.input_gradient ? 2 : 1,
                     multiplication_of(forward, forward.shape.rectified_output));
}

}  // namespace lockstep::ir
