#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/storage/files.h"

namespace lockstep {

using Duration = std::chrono::nanoseconds;
using Moment = std::chrono::steady_clock::time_point;
using Task = std::function<void()>;

inline double seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// Runs slow tasks in order, away from the actors. Destroying it finishes the running task and drops the rest.
class WorkQueue {
 public:
  virtual ~WorkQueue() = default;
  virtual void push(Task task) = 0;
};

// All that actors know of the world: time, turns to run, threads, the disk and chance.
// Tasks run one at a time, in the order posted.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual Moment now() const = 0;
  // Safe from any thread.
  virtual void post(Task task) = 0;
  virtual void after(Duration delay, Task task) = 0;
  virtual std::unique_ptr<WorkQueue> make_queue(const std::string& name) = 0;
  virtual storage::Files& files() = 0;
  // For ids that must not collide, and pauses that must not coincide. No result may depend on it.
  virtual std::uint64_t random() = 0;
};

}  // namespace lockstep
