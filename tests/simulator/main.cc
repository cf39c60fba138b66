// The simulator's own program, which `./dev simulate` and the benchmarks run. It prints JSON lines.

#include <fmt/format.h>

#include <charconv>
#include <iostream>

#include "base/json.h"
#include "base/log.h"
#include "tests/simulator/jobs/simulation.h"
#include "tests/simulator/queue/simulation.h"
#include "tests/simulator/servers/simulation.h"

namespace lockstep::sim {
namespace {

using Words = std::vector<std::string>;

Error usage() {
  return bad_input({}, "these are not the simulator's arguments",
                   "use `seeds SYSTEM FIRST COUNT`, `replay SYSTEM SEED [--messages]` or `traffic JOB.toml "
                   "[KEY=VALUE]...`");
}

std::uint64_t number(const std::string& word) {
  std::uint64_t value = 0;
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (problem != std::errc() || end != word.data() + word.size()) throw usage();
  return value;
}

bool report(std::uint64_t seed, const Verdict& verdict) {
  Json line = {{"seed", seed}, {"trace", fmt::format("{:016x}", verdict.trace)}, {"counts", verdict.counts}};
  if (!verdict.violation.empty()) line["violation"] = verdict.violation;
  std::cout << json_text(line) << '\n' << std::flush;
  return verdict.violation.empty();
}

void report_traffic(const std::string& path, const Words& assignments) {
  std::vector<Override> overrides;
  for (const std::string& assignment : assignments) overrides.push_back({assignment, assignment});
  const jobs::StepTraffic traffic = jobs::measure_traffic(read_job_file(path, overrides));
  const auto as_json = [](const jobs::Traffic& each) {
    return Json{{"messages", each.messages}, {"bytes", each.bytes}};
  };
  std::cout << json_text({{"busiest_worker", as_json(traffic.busiest_worker)},
                          {"coordinator", as_json(traffic.coordinator)},
                          {"fingerprint", traffic.fingerprint.hex()}})
            << '\n';
}

using Simulation = std::function<Verdict(std::uint64_t seed, Scheduler::Detail)>;

// The names are those of SYSTEMS in campaign.py.
Simulation simulation_of(const std::string& system) {
  if (system == "servers") return servers::simulate;
  if (system == "jobs") {
    return [maker = std::make_shared<const jobs::JobMaker>()](std::uint64_t seed, Scheduler::Detail detail) {
      return jobs::simulate(*maker, seed, detail);
    };
  }
  if (system == "queue") return queue::simulate;
  throw usage();
}

bool run(const Words& words) {
  if (words.size() >= 2 && words[0] == "traffic") {
    report_traffic(words[1], {words.begin() + 2, words.end()});
    return true;
  }
  using enum Scheduler::Detail;
  if (words.size() == 4 && words[0] == "seeds") {
    const Simulation simulate = simulation_of(words[1]);
    bool passed = true;
    for (std::uint64_t seed = number(words[2]), left = number(words[3]); left > 0; ++seed, --left)
      passed = report(seed, simulate(seed, kNothing)) && passed;
    return passed;
  }
  const bool messages = words.size() == 4 && words[3] == "--messages";
  if ((words.size() == 3 || messages) && words[0] == "replay") {
    const std::uint64_t seed = number(words[2]);
    return report(seed, simulation_of(words[1])(seed, messages ? kMessages : kStory));
  }
  throw usage();
}

}  // namespace
}  // namespace lockstep::sim

int main(int count, char** words) {
  try {
    return lockstep::sim::run({words + 1, words + count}) ? 0 : 1;
  } catch (...) {
    lockstep::log_line(lockstep::current_error().what());
    return 2;
  }
}
