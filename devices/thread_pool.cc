#include "devices/thread_pool.h"

#ifdef LOCKSTEP_PLAIN_THREADS
#include "devices/plain_tbb.h"
#else
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#endif

#include <utility>

#include "devices/cgroup.h"

namespace lockstep {

std::size_t available_cores() {
  static const std::uint64_t quota = cgroup_core_limit();
  return std::min<std::uint64_t>(quota, tbb::info::default_concurrency());
}

namespace {

// Threads that can be inside run() at once, each with a place of its own, so that none waits for another's
// work.
constexpr unsigned kCallers = 2;

// What a thread knows of the pool that it works for.
struct Membership {
  bool runs_alone = false;
  std::atomic<std::uint64_t>* progress = nullptr;
};

thread_local Membership membership;

class Task {
 public:
  explicit Task(Membership pool) : previous_(std::exchange(membership, pool)) {
    if (pool.progress != nullptr) pool.progress->fetch_add(1, std::memory_order_relaxed);
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { membership = previous_; }

 private:
  Membership previous_;
};

// TBB heeds the affinity mask but not a quota, so under one, work outside any pool gets an arena of that
// size.
template <class Work>
void within_quota(const Work& work) {
  static tbb::task_arena* const arena = std::cmp_less(available_cores(), tbb::info::default_concurrency())
                                            ? new tbb::task_arena(static_cast<int>(available_cores()))
                                            : nullptr;
  if (arena == nullptr || membership.progress != nullptr) return work();
  arena->execute([&] { tbb::this_task_arena::isolate(work); });
}

}  // namespace

struct ThreadPool::Arena {
  explicit Arena(std::size_t threads)
      : limit(tbb::global_control::max_allowed_parallelism, std::max(threads, available_cores())),
        arena(static_cast<int>(threads - 1 + kCallers), kCallers) {}

  tbb::global_control limit;  // Without it, TBB starts no more threads than there are cores.
  tbb::task_arena arena;
};

ThreadPool::ThreadPool(std::size_t threads)
    : arena_(threads > 1 ? std::make_unique<Arena>(threads) : nullptr) {}
ThreadPool::~ThreadPool() = default;

void ThreadPool::run(const std::function<void()>& work) {
  const Task task({arena_ == nullptr, &progress_});
  if (arena_ == nullptr) return work();
  // Isolation keeps a caller with a short task from picking up the other's long one.
  arena_->arena.execute([&] { tbb::this_task_arena::isolate(work); });
}

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body) {
  const auto run = [&body, pool = membership](std::size_t index) {
    const Task task(pool);
    body(index);
  };
  if (count <= 1 || membership.runs_alone) {
    for (std::size_t index = 0; index < count; ++index) run(index);
    return;
  }
  within_quota([&] { tbb::parallel_for(std::size_t{0}, count, run, tbb::simple_partitioner()); });
}

}  // namespace lockstep
