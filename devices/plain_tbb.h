#pragma once

#include <sched.h>

#include <cstddef>
#include <future>

// What thread_pool.cc uses of oneTBB, on plain threads, for builds without it and for ThreadSanitizer. That
// cannot see how an uninstrumented oneTBB hands work from thread to thread, so it would report every task,
// and suppressing those reports would hide the real races within tasks. This is slow, and does not bound its
// threads.
namespace tbb {

namespace info {
inline int default_concurrency() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}
}  // namespace info

struct global_control {
  enum Parameter : char { max_allowed_parallelism };
  global_control(Parameter /*parameter*/, std::size_t /*value*/) {}
};

struct task_arena {
  explicit task_arena(int /*threads*/, unsigned /*callers*/ = 1) {}
  void execute(const auto& work) const { work(); }
};

namespace this_task_arena {
void isolate(const auto& work) { work(); }
}  // namespace this_task_arena

struct simple_partitioner {};

// Neighbours run on different threads, with nothing to order them.
void parallel_for(std::size_t first, std::size_t end, const auto& body, simple_partitioner /*partitioner*/) {
  const auto every_other = [&](std::size_t from) {
    for (std::size_t index = from; index < end; index += 2) body(index);
  };
  std::future<void> helper = std::async(std::launch::async, every_other, first + 1);
  every_other(first);
  helper.get();
}

}  // namespace tbb
