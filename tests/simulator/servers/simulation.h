#pragma once

#include <vector>

#include "tests/simulator/nemesis.h"
#include "tests/simulator/verdict.h"

namespace lockstep::sim::servers {

// The faults that strike parameter servers and their clients.
std::vector<Fault> faults();

// Picks a cluster and its clients' work from the seed. It runs that on one server with no fault, and then
// again under faults.
Verdict simulate(std::uint64_t seed, Scheduler::Detail detail = Scheduler::Detail::kNothing);

}  // namespace lockstep::sim::servers
