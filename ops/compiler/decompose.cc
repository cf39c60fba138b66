#include "ops/compiler/passes.h"
#include "ops/graph/op.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

// A definition may use ops that have definitions of their own.
Graph decomposed(Graph graph, bool all) {
  for (bool changed = true; std::exchange(changed, false);) {
    graph = rewritten(graph, [&](Rewrite& each) {
      const Op& op = *each.node.op;
      const Value simpler = all || !op.has_kernel() ? op.decompose(each.inputs) : Value();
      if (!simpler) return each.keep();
      changed = true;
      return Values{reshape(simpler, each.from.type(each.node.outputs[0]).shape)};
    });
  }
  return graph;
}

}  // namespace

Graph lower(const Graph& graph) { return decomposed(graph, false); }
Graph decompose_all(const Graph& graph) { return decomposed(graph, true); }

}  // namespace lockstep::ir
