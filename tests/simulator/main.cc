// The simulator's own program, which `./dev simulate` and the benchmarks run. It prints JSON lines.

#include <fmt/format.h>

#include <charconv>
#include <iostream>

#include "base/json.h"
#include "base/log.h"
#include "tests/simulator/simulation.h"

namespace lockstep::sim {
namespace {

using Words = std::vector<std::string>;

Error usage() {
  return bad_input(
      {}, "these are not the simulator's arguments",
      "use `seeds FIRST COUNT`, `replay SEED [--messages]` or `traffic JOB.toml [KEY=VALUE]...`");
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
  const StepTraffic traffic = measure_traffic(read_job_file(path, overrides));
  const auto as_json = [](const Traffic& each) {
    return Json{{"messages", each.messages}, {"bytes", each.bytes}};
  };
  std::cout << json_text({{"busiest_worker", as_json(traffic.busiest_worker)},
                          {"coordinator", as_json(traffic.coordinator)},
                          {"fingerprint", traffic.fingerprint.hex()}})
            << '\n';
}

bool run(const Words& words) {
  if (words.size() >= 2 && words[0] == "traffic") {
    report_traffic(words[1], {words.begin() + 2, words.end()});
    return true;
  }
  const JobMaker jobs;
  if (words.size() == 3 && words[0] == "seeds") {
    bool passed = true;
    for (std::uint64_t seed = number(words[1]), left = number(words[2]); left > 0; ++seed, --left)
      passed = report(seed, simulate(jobs, seed)) && passed;
    return passed;
  }
  const bool messages = words.size() == 3 && words[2] == "--messages";
  if ((words.size() == 2 || messages) && words[0] == "replay") {
    const std::uint64_t seed = number(words[1]);
    return report(seed,
                  simulate(jobs, seed, messages ? Scheduler::Detail::kMessages : Scheduler::Detail::kStory));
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
