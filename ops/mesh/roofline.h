#pragma once

#include "ops/mesh/layout.h"

namespace lockstep::sharding {

// With `as_backward`, every type but int32 counts as bf16.
mesh::Roofline price(const Grid& grid, const ir::Graph& graph, mesh::Pinned pinned, bool as_backward);

}  // namespace lockstep::sharding
