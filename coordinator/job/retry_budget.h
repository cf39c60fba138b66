#pragma once

#include <algorithm>
#include <map>

#include "transport/messages/network.h"

namespace lockstep {

// Counts a job's faults since it last got further than it had been, so that one which keeps coming back ends
// the job or costs a worker its place.
class RetryBudget {
 public:
  static constexpr unsigned kMostSetbacks = 10;
  static constexpr unsigned kMostErrors = 3;
  static constexpr unsigned kMostStrikes = 3;

  explicit RetryBudget(std::uint64_t step) : furthest_(step) {}

  std::uint64_t furthest_step() const { return furthest_; }
  void on_commit(std::uint64_t step) {
    if (step > furthest_) *this = RetryBudget(step);
  }

  // Each counts one more, and returns false if that was the last.
  bool allow_setback() { return ++setbacks_ < kMostSetbacks; }
  bool allow_error() { return ++errors_ < kMostErrors; }
  // Counts a broken link or an error against a worker, and returns how many it has had.
  unsigned strike(PeerId worker) { return ++strikes_[worker]; }

  // Before the next attempt, so that a fault has time to pass.
  Duration pause() const {
    if (setbacks_ < 3) return {};
    return std::chrono::milliseconds(250) * (1U << std::min(setbacks_ - 3, 4U));
  }

 private:
  std::uint64_t furthest_;
  unsigned setbacks_ = 0;
  unsigned errors_ = 0;
  std::map<PeerId, unsigned> strikes_;
};

}  // namespace lockstep
