#pragma once

#include <functional>
#include <vector>

#include "api/follow/arrivals.h"
#include "data/dataset.h"
#include "job/job.h"

namespace lockstep::follow {

struct Beginning {
  Dataset dataset;                // Of the first arrival, which settles the columns and their scaling.
  std::vector<Arrival> arrivals;  // All that are known so far.
};

// From data.replay, or else from the files that are there, once there is one.
Beginning load_first_files(const Job& job, const std::function<Dataset(const DataSpec&)>& load);

// The step at which a replay of these ends.
std::uint64_t last_step_of(const std::vector<Arrival>& arrivals, std::uint64_t batch);

// It logs a warning too.
Arrival set_aside(PartFile file, const Error& error);

Error changed_since_learnt(const Arrival& arrival);

}  // namespace lockstep::follow
