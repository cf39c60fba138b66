#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace lockstep {

// Calls `work` on a thread of its own until this goes. Each call returns how long to rest, and must not
// throw.
class Repeater {
 public:
  using Rest = std::chrono::steady_clock::duration;

  explicit Repeater(std::function<Rest()> work)
      : thread_([work = std::move(work)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          while (!stop.stop_requested())
            std::condition_variable_any().wait_for(lock, stop, work(), [] { return false; });
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace lockstep
