#include <algorithm>
#include <map>

#include "ops/compiler/passes.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

// Adds the nodes behind a value again, unless `copies` has them or it is not `derived`.
Value computed_again(Rewrite& each, ValueId id, const std::vector<bool>& derived,
                     std::map<size_t, Values>& copies) {
  if (id == kAbsent) return {};
  if (!derived[id]) return each.value(id);
  const Node& node = each.from.producer(id);
  Values& outputs = copies[each.from.place_of(id)];
  if (outputs.empty()) {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(computed_again(each, input, derived, copies));
    outputs = each.to.add_copy(each.from, node, inputs);
  }
  return outputs[std::ranges::find(node.outputs, id) - node.outputs.begin()];
}

}  // namespace

Graph with_streamed_weights(const Graph& graph, const std::function<size_t(size_t offset)>& buffer_of) {
  std::vector<bool> derived(graph.value_count());  // From weights alone.
  const auto is_weight = [&](ValueId id) {
    return id != kAbsent && graph.producer(id).as<Input>() != nullptr && graph.type(id).width() > 0;
  };
  return pruned(rewritten(graph, [&](Rewrite& each) {
    const Node& node = each.node;
    if (!node.outputs.empty() && is_weight(node.outputs[0]))
      return Values{input(each.to, graph.type(node.outputs[0]), buffer_of(node.as<Input>()->offset))};
    if (level_of(graph, node) == Level::kShared) {
      const bool reads_weights = std::ranges::any_of(
          node.inputs, [&](ValueId id) { return is_weight(id) || (id != kAbsent && derived[id]); });
      for (const ValueId id : node.outputs) {
        if (id != kAbsent) derived[id] = reads_weights;
      }
      return each.keep();
    }
    std::map<size_t, Values> copies;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      each.inputs[i] = computed_again(each, node.inputs[i], derived, copies);
    return each.keep();
  }));
}

}  // namespace lockstep::ir
