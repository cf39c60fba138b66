#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "tests/simulator/scheduler.h"

namespace lockstep::sim {

// What came of one seed.
struct Verdict {
  std::string violation;  // Empty if the seed passed.
  std::uint64_t trace = 0;
  // How often each fault struck, and each kind of recovery followed.
  std::map<std::string, std::uint64_t> counts;
};

// What an audit writes down: how often things happen, and the first promise that is broken.
class Findings {
 public:
  explicit Findings(Scheduler& scheduler) : scheduler_(scheduler) {}

  void count(const char* kind) { ++counts_[kind]; }
  // Counts it, and adds the line to the seed's story.
  void note(const char* kind, const std::string& line);
  void violate(const std::string& promise);

  const std::string& violation() const { return violation_; }
  Verdict verdict() const;

 private:
  Scheduler& scheduler_;
  std::string violation_;
  std::map<std::string, std::uint64_t> counts_;
};

// Runs a simulation with all its kernels on this thread. An exception is a violation.
Verdict judged(const std::function<Verdict()>& simulation);

}  // namespace lockstep::sim
