#include "ops/compiler/gradients.h"
#include "ops/compiler/passes.h"
#include "ops/fused/ops.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

// Whether it has been through a ReLU, and so has many zeros.
bool is_rectified(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (const auto* map = node.as<Map>()) return map->function == Function::kRelu;
  if (const auto* linear = node.as<Linear>()) return linear->activation == Function::kRelu;
  return node.as<Dropout>() != nullptr && is_rectified(graph, node.inputs[0]);
}

}  // namespace

Graph pack_weights(const Graph& graph, const PackingTarget& target) {
  const std::vector<bool> learns = reaching(graph, inputs_of(graph));
  return rewritten(graph, [&](Rewrite& each) {
    const auto* found = each.node.as<Linear>();
    if (found == nullptr) return each.keep();
    const ValueId x = each.node.inputs[Linear::kX];
    const auto linear = std::make_shared<Linear>(*found);
    kernel::LinearShape& shape = linear->shape;
    shape.lane_rows = target.lane_rows * linear->vectors;
    shape.input_gradient = target.training && learns[x];
    shape.rectified_input = is_rectified(graph, x);
    shape.rectified_output = target.training && linear->activation == Function::kRelu;
    // A ragged lane's height is known only when it runs, so the packing must not depend on it.
    const bool ragged = is_ragged(graph.type(x).level);
    shape.precision = ragged ? Precision::kFp32 : target.precision;
    shape.constant_weights = !target.training || ragged;
    shape.streamed_weights = target.streams;
    if (const size_t bytes = target.packed_bytes ? target.packed_bytes(shape) : 0; bytes > 0)
      each.inputs[Linear::kPacked] =
          packed_weight(each.inputs[Linear::kWeight], shape, ceil_div(bytes, sizeof(float)));
    const ValueType& y = graph.type(each.node.outputs[Linear::kY]);
    const bool saves_slopes = target.training && is_gelu(linear->activation);
    return each.to.add(linear, each.inputs, {y, saves_slopes ? std::optional(y) : std::nullopt, {}, {}});
  });
}

}  // namespace lockstep::ir
