#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "actors/child_process.h"
#include "actors/runtime.h"
#include "base/bytes.h"

// Work that may crash or run out of memory, such as all that a daemon does for a job, is done by a child
// process. Parent and child share a channel, on which each may send the other frames of bytes.
namespace lockstep {

class EventLoop;

// A child as its parent holds it. Destroying this kills it, and no handler is called any more.
class Child {
 public:
  virtual ~Child() = default;

  virtual pid_t pid() const = 0;
  // It never blocks: a child that has left that much unread is stuck, and is killed.
  virtual void send(const Bytes& frame) = 0;
  virtual void signal(int number) = 0;
  // How long its main thread has been ready to run, and has had to wait for a core.
  virtual Duration time_starved() const = 0;
  // Kills it unless it has ended, and waits. No handler is called any more.
  virtual ChildExit kill_and_wait() = 0;
};

// Starts child processes, and tells actors what they say and how they end. No child outlives the actors'
// thread, on which all of this is called.
class Supervisor {
 public:
  // Each call is a task of its own, and may destroy the Child.
  struct Handlers {
    std::function<void(const ChildExit&)> on_exit;  // After all that it sent.
    std::function<void(const Bytes&)> on_frame;
  };

  virtual ~Supervisor() = default;

  // Throws if it cannot.
  virtual std::unique_ptr<Child> start(const ChildCommand& command, Handlers handlers) = 0;
};

// The real one. Its children must be destroyed before the loop.
std::unique_ptr<Supervisor> make_supervisor(EventLoop& loop);

// How often a child may die, and be replaced, while its work gets no further than it has been.
class RestartBudget {
 public:
  explicit RestartBudget(unsigned most_deaths) : most_deaths_(most_deaths) {}

  // Counts a death, when the work has at most been as far as `furthest`. Returns whether to start another.
  [[nodiscard]] bool allows_restart(std::uint64_t furthest) {
    if (furthest > furthest_) deaths_ = 0;
    furthest_ = furthest;
    return ++deaths_ < most_deaths_;
  }

 private:
  unsigned most_deaths_;
  unsigned deaths_ = 0;
  std::uint64_t furthest_ = 0;
};

// The child's end of the channel.

bool has_channel_to_parent();
// Safe from any thread.
void send_to_parent(const Bytes& frame);
// `on_frame` is called for as long as the result lives.
[[nodiscard]] std::shared_ptr<void> receive_from_parent(EventLoop& loop,
                                                        std::function<void(const Bytes&)> on_frame);

}  // namespace lockstep
