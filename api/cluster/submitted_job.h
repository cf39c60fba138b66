#pragma once

#include "api/run/prepared_job.h"
#include "coordinator/queue/records.h"

namespace lockstep::service {

// For the coordinator's children. Reads the job as its user's shell would have, refuses any path outside the
// roots, and points this process's data cache at a folder that workers can see.
Job read_submitted_job(const Submission& submission, const std::vector<std::string>& root_folders);

EarlierRun earlier_run_of(const Submission& submission);

// Throws bad_input if the cluster has workers of the job's kind, and it fits on none of them.
void refuse_too_large_for(const Json& rooms, const PreparedJob& prepared);

// The roles of a child, each with its brief.
void check_submission(const Json& brief);
void drive_job(const Json& brief);

}  // namespace lockstep::service
