#pragma once

#include <functional>

#include "ops/graph/graph.h"

namespace lockstep::ir {

// One node of an old graph, on its way into a new one.
struct Rewrite {
  const Graph& from;
  Graph& to;
  const std::vector<ValueId>& moved;  // The new id of each old value so far.
  size_t place = 0;
  const Node& node;
  Values inputs;  // In the new graph.

  Value value(ValueId old) const { return {to, moved[old]}; }
  // Adds the node as it was.
  Values keep() const { return to.add_copy(from, node, inputs); }
};

// A new graph, in which `rule` has added what stands for each node in turn. It returns the values that stand
// for the node's outputs; any that it leaves off the end must have no reader.
Graph rewritten(const Graph& graph, const std::function<Values(Rewrite&)>& rule);

// The graph without the nodes that its results do not need.
Graph pruned(const Graph& graph);

}  // namespace lockstep::ir
