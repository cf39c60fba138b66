#include "replication/failure_detector.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::replication {

void FailureDetector::heard_from(PeerId peer) {
  if (const auto found = silence_.find(peer); found != silence_.end()) found->second = {};
}

std::vector<PeerId> FailureDetector::tick() {
  // A healthy peer can miss one tick, since its heartbeats keep their own time.
  const Duration limit = std::max(limit_, 2 * period_);
  std::vector<PeerId> silent;
  for (auto& [peer, silence] : silence_) {
    silence += period_;
    if (silence > limit) silent.push_back(peer);
  }
  for (const PeerId peer : silent) forget(peer);
  return silent;
}

std::string FailureDetector::cause() const {
  return fmt::format("it sent no heartbeat for {:g} s", seconds(limit_));
}

}  // namespace lockstep::replication
