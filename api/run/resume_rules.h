#pragma once

#include <string>

#include "api/run/prepared_job.h"
#include "store/checkpoint/checkpoint.h"

namespace lockstep::run {

// Gives the job the defaults that the run in `folder` began with, if there is one, and the files
// that it has followed.
void keep_past_of_run(Job& job, const std::string& folder);

// Throws "cannot ACTION: ..." with every difference, unless this job, run from its start, would pass through
// the checkpoint.
void refuse_changed_past(const PreparedJob& prepared, const checkpoint::Checkpoint& checkpoint,
                         const std::string& action, const std::string& remedy);

}  // namespace lockstep::run
