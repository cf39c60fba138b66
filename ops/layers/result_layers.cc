// The layers that give a model more losses and more outputs.

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

Value loss(Declaration& layer) {
  const Value term = ir::reshape(ir::mean(ir::flatten(layer.input()), 0), {}) * layer.real("weight", 1);
  return (ir::is_ragged(term.level()) ? ir::sum_positions(term) : term) * ir::sample_weight(layer.graph());
}

Value task_loss(Declaration& layer) {
  const Value loss = layer.loss_of(layer.input(), "its input");
  return loss * layer.real("weight", 1);
}

Value output(Declaration& layer) { return layer.inputs(1)[0]; }

}  // namespace

std::vector<LayerKind> result_layers() {
  using enum LayerKind::Role;
  return {{"loss", loss, kLoss}, {"task_loss", task_loss, kLoss}, {"output", output, kOutput}};
}

}  // namespace lockstep::layers
