#include <gtest/gtest.h>

#include <set>

#include "tests/simulator/queue/simulation.h"

namespace lockstep::sim::queue {
namespace {

TEST(SimulatedQueue, ThreeHundredSeedsKeepEveryPromise) {
  std::map<std::string, std::uint64_t> counts;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Verdict verdict = simulate(seed);
    EXPECT_EQ(verdict.violation, "") << "see ./dev simulate queue --replay " << seed;
    for (const auto& [name, count] : verdict.counts) counts[name] += count;
  }
  for (const Fault fault : faults()) EXPECT_GT(counts[name_of(fault)], 0U) << name_of(fault);
  for (const char* outcome :
       {"done", "failed", "cancelled", "jobs_taken_up_again", "members_dropped", "submissions_repeated",
        "commands_sent_again", "workers_drained", "orderly_stops"})
    EXPECT_GT(counts[outcome], 0U) << outcome;
}

TEST(SimulatedQueue, ASeedReplaysExactly) {
  std::set<std::uint64_t> traces;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const std::uint64_t trace = simulate(seed).trace;
    EXPECT_TRUE(traces.insert(trace).second) << seed;
    EXPECT_EQ(simulate(seed).trace, trace) << seed;
  }
}

}  // namespace
}  // namespace lockstep::sim::queue
