#pragma once

#include <string>

#include "coordinator/job/job_order.h"

// Workers that share no disk with a job's coordinator fetch its samples from beside its output, in the
// bucket.
namespace lockstep::cluster {

// Empty unless the job's output is in a bucket.
std::string shared_folder_of(const Job& job);

// Sends the order's samples there, and has it name those copies.
void share_samples(JobOrder& order);

}  // namespace lockstep::cluster
