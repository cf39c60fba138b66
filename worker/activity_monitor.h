#pragma once

#include <array>

#include "transport/messages/messages.h"
#include "worker/engine.h"

namespace lockstep {

// A disk may honestly stand still for this many times as long as other work.
inline constexpr int kDiskAllowance = 5;

// Watches an engine's queues, for the heartbeats of a worker or a server.
class ActivityMonitor {
 public:
  explicit ActivityMonitor(const Engine& engine) : engine_(engine) {}

  // What the queues have done since the last call. Call it once a heartbeat.
  message::Heartbeat sample();

 private:
  struct Queue {
    std::uint64_t pulse = 0;
    // Counted in heartbeats and not by the clock, so that a process which was suspended does not accuse
    // itself.
    Duration still{0};
  };

  const Engine& engine_;
  std::array<Queue, Engine::kQueues> queues_;
};

}  // namespace lockstep
