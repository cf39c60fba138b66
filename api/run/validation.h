#pragma once

#include "api/evaluation/predictor.h"
#include "api/run/prepared_job.h"

namespace lockstep::run {

// Checks the keys of evaluation against the data, and fills in what the model keeps of them.
void prepare_evaluation(PreparedJob& prepared);
// Empty for a job without data.valid.
Validator validator_of(const PreparedJob& prepared);

}  // namespace lockstep::run
