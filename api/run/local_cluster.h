#pragma once

#include <string>
#include <vector>

#include "actors/runtime.h"
#include "coordinator/job/job_order.h"

namespace lockstep::run {

// What a command does with a job's events. If it throws, the job fails.
class JobWatcher {
 public:
  virtual ~JobWatcher() = default;

  virtual void hear(const JobEvent& event, Moment now) = 0;
  // Called several times a second.
  virtual void flush() {}
  // Once it has, the job is abandoned as stopped.
  virtual bool has_seen_enough() const { return false; }
  // Whether a job that is told to stop should save first.
  virtual bool wants_checkpoint() const { return true; }
};

struct LocalOutcome {
  event::Ended ended;
  int signal = 0;  // That asked it to stop.
  std::uint64_t worker_peak_bytes = 0;
};

inline std::uint64_t first_step(const JobOrder& order) {
  return order.checkpoint ? order.checkpoint->progress.step : 0;
}

// The threads of each worker on this machine.
std::size_t threads_of_each(const ClusterSettings& cluster);

// Runs a job on this machine: a coordinator here, and a child process on each of `devices`, over loopback.
// It logs faults, replaces a child that dies, drains or is dropped, and stops on stop_signals().
LocalOutcome train_locally(const JobOrder& order, const std::vector<std::string>& devices,
                           JobWatcher& watcher);

}  // namespace lockstep::run
