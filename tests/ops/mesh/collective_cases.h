#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/mesh/device_group.h"
#include "ops/mesh/schedule.h"

namespace lockstep::testing {

using Floats = std::vector<float>;

// Of many sizes, so that another order of addition rounds differently.
Floats uneven_floats(std::size_t seed, std::size_t count);
// The lane tree, by recursion.
Floats lane_tree_sum(const std::vector<Floats>& parts);
Floats on_host(Device& device, const Array<float>& values);

// Runs every kind of schedule on this process's ranks, with `piece` floats for each pair of ranks, and
// expects the bits of plain loops.
void check_collectives(const DeviceGroup& group, std::size_t piece);

}  // namespace lockstep::testing
