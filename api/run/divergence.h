#pragma once

#include "api/run/prepared_job.h"

namespace lockstep::run {

// Turns a job that is done into one that has failed, if its model would be far worse than a constant guess on
// its own training samples.
void fail_if_diverged(const PreparedJob& prepared, event::Ended& ended);

}  // namespace lockstep::run
