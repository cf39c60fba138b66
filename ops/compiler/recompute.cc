#include <map>

#include "ops/compiler/gradients.h"
#include "ops/compiler/passes.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {

// A block ends where one activation is all that later nodes need, such as after a residual sum, and where
// keeping only that one saves enough.
Graph with_recomputation(Graph graph, ValueId scores) {
  constexpr size_t kLeastSaving = 4;
  const std::vector<bool> learns = reaching(graph, inputs_of(graph));
  const std::vector<std::vector<Use>> uses = uses_of(graph);
  std::multimap<size_t, size_t> live;  // Widths, by their last readers.
  size_t begin = 0;
  size_t floats = 0;
  for (size_t place = 0; place < graph.place_of(scores); ++place) {
    live.erase(place);
    const Node& node = graph.nodes()[place];
    for (const ValueId id : node.outputs) {
      if (id == kAbsent || !learns[id] || graph.type(id).level == Level::kShared || uses[id].empty())
        continue;
      live.emplace(uses[id].back().node, graph.type(id).width());
      if (!node.op->traits().view) floats += graph.type(id).width();
    }
    if (live.size() != 1 || floats < kLeastSaving * live.begin()->second) continue;
    graph.blocks.push_back({std::exchange(begin, place + 1), place + 1});
    floats = 0;
  }
  return rewritten(graph, [](Rewrite& each) {
    each.to.label.twin = each.place + 1;
    return each.keep();
  });
}

}  // namespace lockstep::ir
