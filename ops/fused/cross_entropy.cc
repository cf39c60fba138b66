#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

// Its second output is the scores' gradient.
class CrossEntropy final : public Op {
 public:
  enum In : std::uint8_t { kScores, kLabels, kWeights };

  Value decompose(const Values& inputs) const override {
    const size_t vectors = inputs[kScores].vectors();
    const Value scores = reshape(inputs[kScores], {vectors, inputs[kScores].dim()});
    const Value label = cast(reshape(inputs[kLabels], {vectors, 1}), ElementType::kInteger);
    return -flatten(take(log_softmax(scores, 1), label, 1)) * inputs[kWeights];
  }

  Values gradients(const Derivation& node) const override { return {node.y[1]}; }

  void run(const Launch& launch) const override {
    const Matrix& losses = launch.y[0];
    const size_t samples = launch.range.samples;
    launch.kernels.run(kernel::Loss{kernel::Objective::kSoftmax, by_vector(launch.x[kScores], losses.width),
                                    launch.x[kLabels].data, samples * losses.width,
                                    launch.range.feed->gradient_scale, losses.data,
                                    by_vector(launch.y[1], losses.width), 1, launch.x[kWeights].data});
    clear(launch.kernels, losses.row_range(samples, losses.rows));
  }

  Traits traits() const override { return {.packed = {bits(kScores, kLabels, kWeights), bits(0, 1)}}; }
};

}  // namespace

Value cross_entropy(Value scores, Value labels, Value weights) {
  scores = per_sample(scores);
  const Values inputs{scores, per_sample(flatten(labels)), per_sample(flatten(weights))};
  return scores.graph().add(std::make_shared<CrossEntropy>(), inputs,
                            {result_type({scores}, {scores.vectors()}), scores.type()})[0];
}

}  // namespace lockstep::ir
