#pragma once

#include "api/run/prepared_job.h"

namespace lockstep::run {

// Checks the keys of evaluation against the data, and fills in what the model keeps of them.
void prepare_evaluation(PreparedJob& prepared);

}  // namespace lockstep::run
