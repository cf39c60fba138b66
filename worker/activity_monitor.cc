#include "worker/activity_monitor.h"

#include "replication/failure_detector.h"

namespace lockstep {

message::Heartbeat ActivityMonitor::sample() {
  message::Heartbeat beat;
  const std::array<Engine::Activity, Engine::kQueues> activities = engine_.activity();
  for (std::size_t i = 0; i < activities.size(); ++i) {
    const Engine::Activity& activity = activities[i];
    Queue& queue = queues_[i];
    const bool moved = std::exchange(queue.pulse, activity.pulse) != activity.pulse;
    queue.still = activity.busy && !moved ? queue.still + replication::kHeartbeatEvery : Duration(0);
    beat.active = beat.active || moved || activity.busy;
    if (moved) (activity.on_disk ? beat.used_disk : beat.computed) = true;
    const double stuck_for = seconds(queue.still) / (activity.on_disk ? kDiskAllowance : 1);
    if (stuck_for <= beat.stuck_for) continue;
    beat.stuck_for = stuck_for;
    beat.stuck_in = activity.doing;
  }
  return beat;
}

}  // namespace lockstep
