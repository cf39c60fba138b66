// The layers that give a model more losses and more outputs.

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

// What to divide each sample's sum by, so that their mean is the lane's sum over the lane's count.
Value mean_count(Value counts) {
  constexpr float kLeast = 1e-30F;
  const Value is_sample = ir::is_sample(counts.graph());
  const Value total = ir::sum_samples(ir::sum(ir::flatten(floats(counts)), 0) * is_sample);
  const Value mean = total / ir::combine(ir::Operator::kMax, ir::sum_samples(is_sample), 1);
  return ir::reshape(ir::combine(ir::Operator::kMax, mean, kLeast), {});
}

Value loss(Declaration& layer) {
  const Values& inputs = layer.inputs_from(1);
  const Value x = ir::flatten(floats(inputs[0]));
  const Value mean = inputs.size() == 1 ? ir::mean(x, 0) : ir::sum(x, 0) / mean_count(layer.inputs(2)[1]);
  const Value term = ir::reshape(mean, {}) * layer.real("weight", 1);
  return (ir::is_ragged(term.level()) ? ir::sum_positions(term) : term) * ir::sample_weight(layer.graph());
}

Value cross_entropy(Declaration& layer) {
  const Value scores = floats(layer.inputs(2)[0]);
  const Value label = ir::flatten(floats(layer.inputs(2)[1]));
  if (ir::is_ragged(scores.level()) || ir::is_ragged(label.level()) || label.width() != scores.vectors())
    throw layer.mistake("its second input must have a label for each vector of its first, and no sequence");
  return labelled_loss(scores, label, [&](Value is_class) {
    return ir::sample_weight(layer.graph()) * layer.real("weight", 1) / mean_count(is_class);
  });
}

Value scores(Declaration& layer) { return layer.input(); }

Value task_loss(Declaration& layer) {
  const Value loss = layer.loss_of(layer.input(), "its input");
  return loss * layer.real("weight", 1);
}

Value output(Declaration& layer) { return layer.inputs(1)[0]; }

}  // namespace

std::vector<LayerKind> result_layers() {
  using enum LayerKind::Role;
  return {{"loss", loss, kLoss},
          {"task_loss", task_loss, kLoss},
          {"cross_entropy", cross_entropy, kLoss},
          {"scores", scores, kScores},
          {"output", output, kOutput}};
}

}  // namespace lockstep::layers
