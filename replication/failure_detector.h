#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "transport/messages/network.h"

namespace lockstep::replication {

inline constexpr std::chrono::milliseconds kHeartbeatEvery{250};

// Finds the peers that have fallen silent. It counts ticks and never reads the clock, so a process that was
// itself suspended blames nobody.
class FailureDetector {
 public:
  // Its owner calls tick() once a `period`.
  explicit FailureDetector(Duration limit, Duration period = kHeartbeatEvery)
      : limit_(limit), period_(period) {}

  void watch(PeerId peer) { silence_[peer] = {}; }
  void forget(PeerId peer) { silence_.erase(peer); }
  // Any message is a sign of life. A peer that is not watched is ignored.
  void heard_from(PeerId peer);
  Duration silence_of(PeerId peer) const { return silence_.at(peer); }

  // Returns the peers whose silence has passed the limit, and forgets them.
  [[nodiscard]] std::vector<PeerId> tick();
  // Why they were given up, for the log.
  std::string cause() const;

 private:
  Duration limit_;
  Duration period_;
  std::map<PeerId, Duration> silence_;
};

}  // namespace lockstep::replication
