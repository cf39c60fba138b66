#include "tests/simulator/servers/simulation.h"

#include <fmt/format.h>

#include "tests/simulator/servers/cluster.h"

namespace lockstep::sim::servers {
namespace {

// So a passing fault lasts up to twice as long as the directory waits for a silent server.
constexpr Duration kFaultScale = std::chrono::seconds(5);

Reads undisturbed(const Scenario& scenario, std::uint64_t seed) {
  const Scenario plain{.lanes = scenario.lanes, .steps = scenario.steps, .trained = scenario.trained};
  World world(seed);
  Audit audit(world, nullptr);
  Cluster(world, plain, audit).run(nullptr);
  if (!audit.violation().empty()) throw failure("on one server with no fault, " + audit.violation());
  return audit.reads();
}

Verdict disturbed(std::uint64_t seed, Scheduler::Detail detail) {
  World world(seed, detail);
  const Scenario scenario = Scenario::pick(world.scheduler.dice());
  world.scheduler.narrate(fmt::format("seed {}: {}", seed, scenario.describe()));
  const Reads reference = undisturbed(scenario, seed);
  Audit audit(world, &reference);
  Cluster cluster(world, scenario, audit);
  Nemesis nemesis(world, cluster, {faults(), scenario.hosts, kFaultScale, scenario.steps, false},
                  [&](Fault fault, const std::string& victim) { audit.witness(fault, victim); });
  cluster.run(&nemesis);
  nemesis.retire();
  if (audit.violation().empty()) cluster.check_copies();
  return audit.verdict();
}

}  // namespace

std::vector<Fault> faults() {
  return common_faults_and({Fault::kKillClient, Fault::kFreezeClient, Fault::kBreakClientConnection});
}

Verdict simulate(std::uint64_t seed, Scheduler::Detail detail) {
  return judged([&] { return disturbed(seed, detail); });
}

}  // namespace lockstep::sim::servers
