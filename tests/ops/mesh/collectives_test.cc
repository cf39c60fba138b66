#include <gtest/gtest.h>

#include "devices/thread_pool.h"
#include "ops/mesh/link_cost.h"
#include "tests/coordinator/fenced_device.h"
#include "tests/ops/mesh/collective_cases.h"

namespace lockstep::testing {
namespace {

DeviceGroup fenced_gpus(std::size_t count) {
  std::vector<std::shared_ptr<Kernels>> kernels(count);
  std::ranges::generate(kernels, fenced_cuda_kernels);
  return DeviceGroup(kernels);
}

TEST(Collectives, MatchPlainLoopsAtAnyNumberOfRanks) {
  for (const std::size_t ranks : {1, 2, 3, 5, 6, 8, 13}) {
    for (const std::size_t piece : {0, 1, 700, 1500}) check_collectives(DeviceGroup::cpus(ranks), piece);
  }
  check_collectives(DeviceGroup::cpus(100), 31);
  check_collectives(DeviceGroup::cpus(kMaxVirtualDevices), 3);
}

TEST(Collectives, GiveTheSameBitsOnGpusThroughTheHost) { check_collectives(fenced_gpus(3), 700); }

TEST(Collectives, BroadcastAndSumAWorkersArrays) {
  for (const DeviceGroup& group : {DeviceGroup::cpus(4), fenced_gpus(4)}) {
    const Floats weights = uneven_floats(9, 5000);
    const auto copies = group.broadcast(group.device(1).upload(Array<float>::copy_of(weights)), 1);
    std::vector<Floats> parts(4);
    std::vector<Array<float>> held(4);
    group.each([&](std::size_t rank) {
      EXPECT_EQ(on_host(group.device(rank), copies[rank]), weights);
      parts[rank] = uneven_floats(rank, 5000);
      held[rank] = group.device(rank).upload(Array<float>::copy_of(parts[rank]));
    });
    EXPECT_EQ(on_host(group.device(2), group.send(held[3], 3, 2)), parts[3]);
    for (; !parts.empty(); parts.pop_back(), held.pop_back())
      EXPECT_EQ(on_host(group.device(0), group.tree_sum(held)), lane_tree_sum(parts));
  }
}

TEST(Collectives, SendWhatTheCostRulesCharge) {
  constexpr std::size_t kCount = std::size_t{1} << 16;
  const std::array<std::size_t, 1> ring{8};
  const auto sent_by_rank_3 = [](const MoveSchedule& schedule) {
    std::size_t floats = 0;
    for (const auto* moves : {&schedule.first, &schedule.last}) {
      for (const MoveSchedule::Move& move : *moves)
        floats += move.from.rank == 3 && move.to.rank != 3 ? move.count : 0;
    }
    return 4 * floats;
  };
  EXPECT_EQ(sent_by_rank_3(MoveSchedule::all_reduce(8, kCount, kernel::Operator::kAdd)),
            cost::all_sum(4 * kCount, ring).bytes);
  EXPECT_EQ(sent_by_rank_3(MoveSchedule::all_gather(8, kCount)), cost::all_gather(4 * kCount, ring).bytes);
  EXPECT_EQ(sent_by_rank_3(MoveSchedule::reduce_scatter(8, kCount)),
            cost::reduce_scatter(4 * kCount, ring).bytes);
  EXPECT_EQ(sent_by_rank_3(MoveSchedule::broadcast(8, kCount, 3)), 4 * kCount);
}

TEST(Collectives, MatchPlainLoopsOnCuda) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "there are not two GPUs";
  check_collectives(DeviceGroup::gpus(std::array{0, 1}), 100000);
}

// With one GPU too, which DeviceGroup::gpus() would not give to NCCL.
TEST(Collectives, NcclJoinsEveryGpuOnCuda) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  std::vector<std::shared_ptr<Device>> gpus(cuda_device_count());
  std::vector<std::shared_ptr<Kernels>> kernels(gpus.size());
  std::vector<Transfer> ring(gpus.size());
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    gpus[rank] = open_cuda(static_cast<int>(rank));
    kernels[rank] = cuda_kernels(gpus[rank]);
  }
  constexpr std::size_t kCount = 100000;
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
    const std::size_t next = (rank + 1) % gpus.size();
    ring[rank] = {rank, next, gpus[rank]->upload(Array<float>::copy_of(uneven_floats(rank, kCount))).bytes(),
                  gpus[next]->zeros<float>(kCount).bytes()};
  }
  const std::shared_ptr<Carrier> carrier = load_nccl()->connect(gpus, {});
  carrier->carry(ring);
  for (const Transfer& sent : ring)
    EXPECT_EQ(on_host(*gpus[sent.to], Array<float>(sent.target)), uneven_floats(sent.from, kCount));
  check_collectives(DeviceGroup(kernels, carrier), kCount);
  RecordProperty("ranks", static_cast<int>(gpus.size()));
}

}  // namespace
}  // namespace lockstep::testing
