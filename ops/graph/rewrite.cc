#include "ops/graph/rewrite.h"

#include <algorithm>

namespace lockstep::ir {

Graph rewritten(const Graph& graph, const std::function<Values(Rewrite&)>& rule) {
  Graph to;
  std::vector<ValueId> moved(graph.value_count(), kAbsent);
  std::vector<size_t> places{0};
  for (const Node& node : graph.nodes()) {
    Rewrite rewrite{graph, to, moved, places.size() - 1, node, Values(node.inputs.size())};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent) rewrite.inputs[i] = rewrite.value(node.inputs[i]);
    }
    to.label = node.label;
    const Values outputs = rule(rewrite);
    for (size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i) {
      if (node.outputs[i] != kAbsent) moved[node.outputs[i]] = outputs[i].id();
    }
    places.push_back(to.nodes().size());
  }
  to.label = {};
  for (const ValueId result : graph.results) to.results.push_back(moved[result]);
  for (const Block& block : graph.blocks) {
    if (places[block.begin] < places[block.end])
      to.blocks.push_back({places[block.begin], places[block.end]});
  }
  return to;
}

Graph pruned(const Graph& graph) {
  std::vector<bool> needed(graph.nodes().size());
  for (const ValueId result : graph.results) needed[graph.place_of(result)] = true;
  for (size_t place = needed.size(); place-- > 0;) {
    if (!needed[place]) continue;
    for (const ValueId input : graph.nodes()[place].inputs) {
      if (input != kAbsent) needed[graph.place_of(input)] = true;
    }
  }
  return rewritten(graph, [&](Rewrite& each) { return needed[each.place] ? each.keep() : Values(); });
}

}  // namespace lockstep::ir
