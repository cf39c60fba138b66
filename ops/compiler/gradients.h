#pragma once

#include "ops/graph/graph.h"

namespace lockstep::ir {

// By value: whether a gradient can flow from it to one of `wanted`.
std::vector<bool> reaching(const Graph& graph, const std::vector<ValueId>& wanted);

// Adds the backward pass from the gradients of `results`, and returns those of `wanted`. One that is absent
// is zero. A value with several readers adds their gradients from the last reader to the first, and one
// reader's in the order of its inputs.
Values differentiate(Graph& graph, const Values& results, const Values& result_gradients,
                     const Values& wanted);

}  // namespace lockstep::ir
