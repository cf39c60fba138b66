#include <algorithm>
#include <map>

#include "ops/compiler/passes.h"
#include "ops/compiler/twin_choices.h"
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
  TwinChoices twins;
  return rewritten(graph, [&](Rewrite& each) {
    const Node& node = each.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (rounded.contains(node.inputs[i]) && is_factor({each.place, i}))
        each.inputs[i] = rounded.at(node.inputs[i]);
    }
    if (!node.op->traits().can_round_sum) return each.keep();
    const ValueId sum = node.outputs.end()[-2];
    if (!fits_bf16(graph.type(sum)) || !twins.choose(node, std::ranges::any_of(uses[sum], is_factor)))
      return each.keep();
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
  // A value with several readers would have to be copied for one that overwrites it.
  const auto takes_bf16 = [&](const Use& use, bool is_shared) {
    if (use.node == Use::kResult) return false;
    const Traits traits = graph.nodes()[use.node].op->traits();
    return traits.narrow.has_input(use.input) &&
           !(is_shared && Operands{traits.overwrites | traits.overwrites_narrow}.has_input(use.input));
  };
  TwinChoices twins;
  for (const Node& node : graph.nodes()) {
    // A kernel's other narrow outputs go with its first.
    const Operands narrow = node.op->traits().narrow;
    const ValueId first = node.outputs[0];
    if (!narrow.has_output(0) || first == kAbsent || !fits_bf16(graph.type(first))) continue;
    const bool can = std::ranges::all_of(
        uses[first], [&](const Use& use) { return takes_bf16(use, uses[first].size() > 1); });
    if (!twins.choose(node, can) || !can) continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (narrow.has_output(i) && node.outputs[i] != kAbsent)
        graph.type(node.outputs[i]).element = ElementType::kBFloat16;
    }
  }
  return graph;
}

}  // namespace lockstep::ir
