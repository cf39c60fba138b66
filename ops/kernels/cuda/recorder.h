#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/kernels/cuda/launcher.h"

namespace lockstep::gpu {

// Issues a run of launches as one. A step's run is much like the last step's, so its replay is kept, and only
// the tasks whose arguments differ, such as by the step's number or a batch's address, are told again.
// If a replay cannot be made or changed, it warns, and launches one by one from then on.
class Recorder {
 public:
  explicit Recorder(Launcher target);
  ~Recorder();

  // The device that `work` is given only allocates. Safe from any thread.
  void record(const std::function<void(const Launcher&)>& work);

 private:
  class Scratch;
  class Notebook;
  struct Script {
    std::vector<Task> tasks;
    std::unique_ptr<Replay> replay;
  };

  Replay* replay_of(const std::vector<Task>& tasks);

  Launcher target_;
  std::mutex mutex_;
  std::unique_ptr<Scratch> scratch_;
  std::vector<Task> tasks_;
  std::list<Script> scripts_;  // The latest first.
  bool can_replay_ = true;
};

}  // namespace lockstep::gpu
