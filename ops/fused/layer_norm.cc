#include "ops/fused/ops.h"

namespace lockstep::ir {

Value layer_norm(Value x, Value weight, Value bias, kernel::NormRule rule) {
  const auto norm = std::make_shared<LayerNorm>();
  norm->vectors = x.vectors();
  norm->rule = rule;
  x = per_sample(x);
  return x.graph().add(norm, {x, weight, bias, {}}, {x.type(), {}, {}})[0];
}

Value LayerNorm::decompose(const Values& inputs) const {
  const Value x = reshape(inputs[kX], {vectors, inputs[kX].dim()});
  const Value centred = rule.centres ? x - mean(x, 1) : x;
  const Value deviation = map(Function::kSqrt, mean(centred * centred, 1) + rule.epsilon);
  const Value scaled = centred / deviation * inputs[kWeight];
  return inputs[kBias] ? scaled + inputs[kBias] : scaled;
}

void LayerNorm::run(const Launch& launch) const {
  const auto rows = [&](const Matrix& matrix) { return by_vector(matrix, vectors); };
  launch.kernels.run(
      kernel::LayerNorm{launch.x[kWeight].data,
                        launch.x[kBias].data,
                        rows(launch.x[kX]),
                        rows(launch.y[kY]),
                        noise_at(noise, launch.range),
                        {launch.narrow.has_input(kX), launch.narrow.has_output(kY)},
                        {rows(launch.x[kOther]), rows(launch.y[kSum]), rows(launch.y[kRoundedSum])},
                        rule});
}

Traits LayerNorm::traits() const {
  return {.packed = packed_if_many(vectors, {bits(kX, kOther), bits(kY, kSum, kRoundedSum)}),
          .narrow = {bits(kX), adds_residual ? 0 : bits(kY)},
          .can_round_sum = adds_residual,
          .parts = vectors};
}

Values LayerNorm::gradients(const Derivation& node) const {
  const auto backward = std::make_shared<LayerNormBackward>();
  backward->vectors = vectors;
  backward->noise = noise;
  backward->rule = rule;
  return node.y[kY].graph().add(
      backward, {node.dy[kY], node.x[kX], node.x[kWeight], {}},
      {type_if(node.wanted[kX], node.x[kX]), gradient_type(node.x[kWeight]), gradient_type(node.x[kBias])});
}

void LayerNormBackward::run(const Launch& launch) const {
  const auto rows = [&](const Matrix& matrix) { return by_vector(matrix, vectors); };
  launch.kernels.run(kernel::LayerNormBackward{launch.x[kWeight].data,
                                               launch.range.lane_rows * vectors,
                                               rows(launch.x[kX]),
                                               rows(launch.x[kDy]),
                                               rows(launch.y[0]),
                                               by_lane(launch.y[1]),
                                               by_lane(launch.y[2]),
                                               noise_at(noise, launch.range),
                                               {.x = launch.narrow.has_input(kX),
                                                .dy = launch.narrow.has_input(kDy),
                                                .dx = launch.narrow.has_output(0)},
                                               accumulates,
                                               rule,
                                               spares_dy});
}

Traits LayerNormBackward::traits() const {
  return {.packed = packed_if_many(vectors, {bits(kDy, kX, kOther), 1}),
          .narrow = {bits(kDy, kX), accumulates ? 0U : 1U},
          .overwrites = drops() && !spares_dy ? bits(kDy) : 0,
          .in_place = accumulates ? std::optional<size_t>(kOther) : std::nullopt};
}

}  // namespace lockstep::ir
