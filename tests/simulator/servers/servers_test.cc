#include <gtest/gtest.h>

#include "tests/simulator/servers/simulation.h"

namespace lockstep::sim::servers {
namespace {

TEST(SimulatedServers, TwoHundredSeedsKeepEveryPromise) {
  std::map<std::string, std::uint64_t> counts;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Verdict verdict = simulate(seed);
    EXPECT_EQ(verdict.violation, "") << "see ./dev simulate servers --replay " << seed;
    for (const auto& [name, count] : verdict.counts) counts[name] += count;
  }
  for (const Fault fault : faults()) EXPECT_GT(counts[name_of(fault)], 0U) << name_of(fault);
  for (const char* outcome : {"losses", "lasting_losses", "saves", "restores", "copies_compared"})
    EXPECT_GT(counts[outcome], 0U) << outcome;
}

TEST(SimulatedServers, ASeedReplaysExactlyWhateverRanBeforeIt) {
  constexpr std::uint64_t kSeeds = 12;
  std::vector<std::uint64_t> traces;
  traces.reserve(kSeeds);
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) traces.push_back(simulate(seed).trace);
  EXPECT_EQ(std::set(traces.begin(), traces.end()).size(), kSeeds);
  for (std::uint64_t seed = kSeeds; seed-- > 0;) EXPECT_EQ(simulate(seed).trace, traces[seed]) << seed;
}

}  // namespace
}  // namespace lockstep::sim::servers
