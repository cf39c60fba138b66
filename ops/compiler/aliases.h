#pragma once

#include "ops/compiler/plan.h"

// Which values share their memory.
namespace lockstep::ir {

// Copies an input for each op that would overwrite it while it is still needed, and each result that cannot
// be written straight to its binding.
Graph with_copies(const Graph& graph, const PlanOptions& options);

// Where a value lies within another.
struct Alias {
  ValueId host = kAbsent;  // Absent if the value has memory of its own.
  size_t column = 0;
};

struct Aliases {
  std::vector<Alias> of_value;
  std::vector<bool> packed;  // For a value with memory of its own: whether its rows must lie end to end.
  std::vector<bool> elided;  // By node: whether it has nothing to do.
};

// For a graph from with_copies().
Aliases find_aliases(const Graph& graph, const PlanOptions& options);

}  // namespace lockstep::ir
