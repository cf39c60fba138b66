#include <algorithm>
#include <map>

#include "ops/compiler/passes.h"
#include "ops/graph/op.h"
#include "ops/graph/rewrite.h"

namespace lockstep::ir {
namespace {

bool fits_bf16(const ValueType& type) {
  constexpr size_t kAlignment = 8;  // 16 bytes of bf16.
  return type.shape.back() % kAlignment == 0 && !is_ragged(type.level);
}

// A residual sum stays in floats. Where products read it too, its kernel writes a copy in bf16 for them.
Graph with_rounded_sums(const Graph& graph) {
  const std::vector<std::vector<Use>> uses = uses_of(graph);
  const auto is_factor = [&](const Use& use) {
    return use.node != Use::kResult &&
           Operands{graph.nodes()[use.node].op->traits().factors}.has_input(use.input);
  };
  std::map<ValueId, Value> rounded;
  return rewritten(graph, [&](Rewrite& each) {
    const Node& node = each.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (rounded.contains(node.inputs[i]) && is_factor({each.place, i}))
        each.inputs[i] = rounded.at(node.inputs[i]);
    }
    if (!node.op->traits().can_round_sum) return each.keep();
    const ValueId sum = node.outputs.end()[-2];
    if (!fits_bf16(graph.type(sum)) || std::ranges::none_of(uses[sum], is_factor)) return each.keep();
    Node widened = node;
    widened.outputs.back() = sum;
    const Values outputs = each.to.add_copy(graph, widened, each.inputs);
    each.to.type(outputs.back().id()).element = ElementType::kBFloat16;
    rounded[sum] = outputs.back();
    return outputs;
  });
}

}  // namespace

Graph store_in_bf16(const Graph& wide) {
  Graph graph = with_rounded_sums(wide);
  const std::vector<std::vector<Use>> uses = uses_of(graph);
  const auto takes_bf16 = [&](const Use& use) {
    return use.node != Use::kResult && graph.nodes()[use.node].op->traits().narrow.has_input(use.input);
  };
  for (const Node& node : graph.nodes()) {
    // A kernel's other narrow outputs go with its first.
    const Operands narrow = node.op->traits().narrow;
    const ValueId first = node.outputs[0];
    if (!narrow.has_output(0) || first == kAbsent || !fits_bf16(graph.type(first))) continue;
    // A gradient with several readers would have to be copied for those that overwrite it.
    if (!std::ranges::all_of(uses[first], takes_bf16) || (node.label.backward && uses[first].size() > 1))
      continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (narrow.has_output(i) && node.outputs[i] != kAbsent)
        graph.type(node.outputs[i]).element = ElementType::kBFloat16;
    }
  }
  return graph;
}

}  // namespace lockstep::ir
