#pragma once

#include <vector>

#include "data/samples.h"
#include "job/batch_schedule.h"
#include "job/lanes.h"

namespace lockstep {

// The items that a lane's next items are told apart from. Those are among them.
struct Candidates {
  Array<std::uint64_t> ids;
  Array<float> corrections;  // The log-Q correction: less the logarithm of each one's chance to be here.
                             // Empty for all items.
};

// The samples of some lanes, which padding fills up.
struct LaneBatch {
  Batch batch;
  std::size_t lanes = 1;
  std::size_t lane_rows = 1;
  std::size_t first_place = 0;         // In the global batch.
  std::vector<Candidates> candidates;  // By lane, in training on an event log.

  std::size_t samples_before(std::size_t lane) const { return std::min(lane * lane_rows, batch.size); }
};

// What some lanes of a step train on. It depends on the job alone. The weights are over `mean_weight`.
// `samples` are those of the step's epoch.
LaneBatch read_lanes(const Job& job, const BatchSchedule& batches, const Samples& samples, double mean_weight,
                     std::uint64_t step, LaneSpan lanes);

}  // namespace lockstep
