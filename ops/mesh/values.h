#pragma once

#include <memory>

#include "ops/mesh/trace.h"

namespace lockstep::sharding {

// Throws a mistake unless the values are this trace's, and it is open.
NodeIds nodes_in(const Trace& trace, const mesh::Values& values);
mesh::Values values_in(const std::shared_ptr<Trace>& trace, const NodeIds& nodes);

}  // namespace lockstep::sharding
