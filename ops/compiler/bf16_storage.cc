#include <algorithm>

#include "ops/compiler/passes.h"
#include "ops/graph/op.h"

namespace lockstep::ir {

Graph store_in_bf16(Graph graph) {
  constexpr size_t kAlignment = 8;  // 16 bytes of bf16.
  const std::vector<std::vector<Use>> uses = uses_of(graph);
  const auto takes_bf16 = [&](const Use& use) {
    return use.node != Use::kResult && graph.nodes()[use.node].op->traits().narrow.has_input(use.input);
  };
  for (const Node& node : graph.nodes()) {
    // A kernel's other narrow outputs go with its first.
    const Operands narrow = node.op->traits().narrow;
    const ValueId first = node.outputs[0];
    if (!narrow.has_output(0) || first == kAbsent || graph.type(first).shape.back() % kAlignment != 0 ||
        is_ragged(graph.type(first).level))
      continue;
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
