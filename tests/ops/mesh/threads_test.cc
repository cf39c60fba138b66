#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <thread>
#include <vector>

#include "ops/mesh/shards.h"

namespace lockstep::mesh {
namespace {

// A smaller form of `./dev bench threads`. The sums are of small integers, and so exact.
TEST(ManyThreads, GetRightAnswersFromACacheSmallerThanTheirShapes) {
  constexpr std::size_t kThreads = 48;
  constexpr std::size_t kShapes = 24;
  constexpr std::size_t kCapacity = 4;
  constexpr std::size_t kRows = 2048;  // Enough for the pool to share a call's steps, and each step.
  std::atomic<std::size_t> traces = 0;
  const ShardMap product(
      [&](const Values& in) {
        ++traces;
        const Value doubled = in[0] * 2;  // Two branches read it, and the later frees it.
        return Values{all_sum(matmul(doubled, in[1]), "x") / 2, all_sum(sum(doubled, 1), "x")};
      },
      {""});
  const Mesh shared = Mesh::cpu({{"x", 2}});
  // ThreadSanitizer sees what these products read and write, as it does not with oneDNN's.
  const Mesh plain = sharding::Access::mesh_of(sharding::Grid(shared.axes()),
                                               DeviceGroup({reference_kernels(), reference_kernels()}));
  set_plan_cache_capacity(kCapacity);
  const PlanCacheCounts before = plan_cache_counts();

  std::barrier together(kThreads);
  const auto multiply = [&](std::size_t thread) {
    const Mesh mesh = thread % 8 == 7 ? Mesh::cpu(shared.axes()) : thread % 8 == 6 ? plain : shared;
    const std::size_t depth = 50 + 2 * (thread % kShapes);
    std::vector<float> left(kRows * depth);
    std::vector<float> right(depth);
    std::vector<float> products(kRows);
    std::vector<float> sums(kRows);
    for (std::size_t k = 0; k < depth; ++k) right[k] = static_cast<float>((k + thread) % 5);
    for (std::size_t i = 0; i < left.size(); ++i) {
      left[i] = static_cast<float>((i + thread) % 7);
      products[i / depth] += left[i] * right[i % depth];
      sums[i / depth] += 2 * left[i];
    }
    const std::vector arguments{mesh.place(left, {kRows, depth}, "-, x"), mesh.place(right, {depth, 1}, "x")};
    for (int round = 0; round < 3; ++round) {
      together.arrive_and_wait();
      const std::vector<ShardedArray> results = product(arguments);
      EXPECT_TRUE(results[0].gather() == products && results[1].gather() == sums) << "thread " << thread;
      EXPECT_LE(plan_cache_counts().plans, kCapacity);
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (std::size_t thread = 0; thread < kThreads; ++thread) threads[thread] = std::jthread(multiply, thread);
  threads.clear();

  const PlanCacheCounts after = plan_cache_counts();
  EXPECT_EQ(after.compiles - before.compiles, traces);
  EXPECT_EQ(after.hits - before.hits + traces, 3 * kThreads);
  EXPECT_GT(after.evictions - before.evictions, kShapes);
  set_plan_cache_capacity(256);
}

}  // namespace
}  // namespace lockstep::mesh
