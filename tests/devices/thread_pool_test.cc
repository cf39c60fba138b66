#include "devices/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "devices/cgroup.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using std::size_t;

TEST(ThreadPool, RunsEachIndexOfNestedLoopsOnce) {
  std::vector<std::atomic<int>> visits(20 * 30);
  ThreadPool(3).run([&] {
    parallel_for(
        20, [&](size_t outer) { parallel_for(30, [&](size_t inner) { ++visits[outer * 30 + inner]; }); });
  });
  for (const std::atomic<int>& count : visits) EXPECT_EQ(count, 1);
}

TEST(ThreadPool, UsesAsManyThreadsAsItWasGiven) {
  for (const size_t threads : {1, 2, 3}) {
    std::mutex mutex;
    std::set<std::thread::id> seen;
    std::latch all_here(static_cast<std::ptrdiff_t>(threads));
    ThreadPool(threads).run([&] {
      parallel_for(threads, [&](size_t) { all_here.arrive_and_wait(); });
      parallel_for(200, [&](size_t) {
        const std::scoped_lock lock(mutex);
        seen.insert(std::this_thread::get_id());
      });
    });
    EXPECT_LE(seen.size(), threads);
  }
}

TEST(ThreadPool, CutsTheSameBlocksOnAnyNumberOfThreads) {
  for (const size_t threads : {1, 3}) {
    std::vector<std::pair<size_t, size_t>> blocks(3);
    ThreadPool(threads).run([&] {
      parallel_blocks(10, 4, [&](size_t begin, size_t end) { blocks.at(begin / 4) = {begin, end}; });
    });
    EXPECT_THAT(blocks, ::testing::ElementsAre(std::pair(0U, 4U), std::pair(4U, 8U), std::pair(8U, 10U)));
  }
}

TEST(ThreadPool, PassesAnErrorToTheCaller) {
  const auto failing = [] {
    parallel_for(50, [](size_t index) { require(index != 37, "the index is not 37"); });
  };
  EXPECT_THROW(ThreadPool(2).run(failing), Error);
}

TEST(Cgroup, FindsTheTightestLimitsOfVersion2) {
  const testing::Scratch root;
  EXPECT_EQ(cgroup_core_limit(root.path()), UINT64_MAX);
  root.write("proc/self/cgroup", "0::/jobs/7/step\n");
  root.write("proc/self/mountinfo",
             "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  root.write("sys/fs/cgroup/jobs/7/step/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/jobs/7/step/memory.max", "max\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), UINT64_MAX);
  EXPECT_EQ(cgroup_memory_limit(root.path()), UINT64_MAX);
  root.write("sys/fs/cgroup/jobs/7/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/jobs/8/cpu.max", "100000 100000\n");
  root.write("sys/fs/cgroup/jobs/7/memory.max", "5000000000\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), 3);
  EXPECT_EQ(cgroup_memory_limit(root.path()), 5000000000);
}

TEST(Cgroup, FindsThoseOfVersion1InAContainer) {
  const testing::Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a/b\n0::/\n");
  root.write("proc/self/mountinfo",
             "1 2 0:1 / /cg/set rw - cgroup cgroup rw,cpuset\n"
             "1 2 0:2 /docker/a /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
             "1 2 0:3 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n");
  root.write("cg/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("cg/cpu/cpu.cfs_period_us", "100000\n");
  root.write("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), UINT64_MAX);
  EXPECT_EQ(cgroup_memory_limit(root.path()), UINT64_MAX);
  root.write("cg/cpu/b/cpu.cfs_quota_us", "50000\n");
  root.write("cg/cpu/b/cpu.cfs_period_us", "100000\n");
  root.write("cg/memory/memory.limit_in_bytes", "1048576\n");
  EXPECT_EQ(cgroup_core_limit(root.path()), 1);
  EXPECT_EQ(cgroup_memory_limit(root.path()), 1048576);
}

}  // namespace
}  // namespace lockstep
