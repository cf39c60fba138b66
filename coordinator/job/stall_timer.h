#pragma once

#include <utility>

#include "replication/failure_detector.h"

namespace lockstep {

// How long something has been waited for, counted in heartbeats.
class StallTimer {
 public:
  explicit StallTimer(Duration limit) : limit_(limit) {}

  void reset() { waited_ = {}; }
  // Returns true on the one tick that takes the wait past the limit.
  bool tick(bool is_waiting) {
    const Duration before =
        std::exchange(waited_, is_waiting ? waited_ + replication::kHeartbeatEvery : Duration(0));
    return before <= limit_ && waited_ > limit_;
  }

 private:
  Duration limit_;
  Duration waited_{0};
};

}  // namespace lockstep
