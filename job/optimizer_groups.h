#pragma once

#include <vector>

#include "job/job.h"
#include "ops/graph/weights.h"
#include "store/optimizers/optimizer.h"

// Which optimizer each weight has. Group 2g of a layout is the dense weights of the job's g-th
// [[optimizer.group]], and 2g + 1 is its tables. The running averages of batch norms come after all of those.
namespace lockstep {

inline std::size_t group_of_averages(const Job& job) { return 2 * job.groups.size(); }

// Sets each weight's group, and whether it is frozen or spared its decay. Throws bad_input at a pattern that
// matches no weight.
void assign_groups(const Job& job, WeightLayout& layout);

// By group.
std::vector<optimizers::Optimizer> group_optimizers(const Job& job, std::uint64_t total_steps);

// The settings of all the job's optimizers.
std::vector<optimizers::OptimizerSettings> all_optimizer_settings(const Job& job);

}  // namespace lockstep
