#pragma once

#include <cstdint>
#include <vector>

#include "tests/simulator/jobs/job_maker.h"
#include "tests/simulator/nemesis.h"
#include "tests/simulator/verdict.h"

namespace lockstep::sim::jobs {

// The faults that strike a job.
std::vector<Fault> faults();

// Picks a job and a cluster from the seed, trains it undisturbed on one worker, and then again under faults.
Verdict simulate(const JobMaker& jobs, std::uint64_t seed,
                 Scheduler::Detail detail = Scheduler::Detail::kNothing);

// What a process sends and receives.
struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

struct StepTraffic {
  Traffic busiest_worker;  // The most messages and the most bytes, which may be two workers'.
  Traffic coordinator;
  std::uint64_t all_bytes = 0;
  Hash128 fingerprint;  // After the two steps.
};

// Trains two steps of the job with no fault, each worker on a host of its own, and counts the messages that
// are stamped with the second.
StepTraffic measure_traffic(Job job);

}  // namespace lockstep::sim::jobs
