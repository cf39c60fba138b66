#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/arithmetic.h"

namespace lockstep {

// The cores that this process may use: its affinity mask, capped by its cgroup's quota.
std::size_t available_cores();

// Bounds the threads that parallel_for() uses inside run(), counting the caller's.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  ~ThreadPool();

  // Two threads may be in it at once; a third may wait.
  void run(const std::function<void()>& work);

  // Grows with every task that starts in run(), so that another thread can tell slow work from stuck work.
  std::uint64_t progress() const { return progress_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> progress_ = 0;
  struct Arena;
  std::unique_ptr<Arena> arena_;
};

// Calls body(0) to body(count - 1), on whichever threads are free. Calls may nest.
// Outside ThreadPool::run() it may use every core.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

// Calls body(begin, end) for blocks of [0, count) whose bounds do not depend on the number of threads.
template <class Body>
void parallel_blocks(std::size_t count, std::size_t block, const Body& body) {
  parallel_for(ceil_div(count, block),
               [&](std::size_t index) { body(index * block, std::min(count, (index + 1) * block)); });
}

}  // namespace lockstep
