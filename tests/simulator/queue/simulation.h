#pragma once

#include "tests/simulator/nemesis.h"
#include "tests/simulator/verdict.h"

// The coordinator's daemon, the workers' daemons and their users, under faults.
namespace lockstep::sim::queue {

std::vector<Fault> faults();
Verdict simulate(std::uint64_t seed, Scheduler::Detail detail = Scheduler::Detail::kNothing);

}  // namespace lockstep::sim::queue
