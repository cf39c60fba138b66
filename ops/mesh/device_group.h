#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/kernels/kernels.h"
#include "ops/mesh/carrier.h"

namespace lockstep {

struct MoveSchedule;

inline constexpr std::size_t kMaxVirtualDevices = 512;

// Devices in order of rank, and the way between them. Safe from any thread, and cheap to copy.
class DeviceGroup {
 public:
  // Ranks may share their kernels, and then share their memory. A rank in another process has null; each
  // process then makes the same collective calls in the same order. With no carrier, bytes are copied.
  explicit DeviceGroup(std::vector<std::shared_ptr<Kernels>> kernels, std::shared_ptr<Carrier> carrier = {});
  // Virtual devices on the calling ThreadPool.
  static DeviceGroup cpus(std::size_t count);
  // Joined by NCCL; or, with a warning if that fails, through the host's memory.
  static DeviceGroup gpus(std::span<const int> ordinals);

  std::size_t size() const { return kernels_.size(); }
  const std::shared_ptr<Kernels>& kernels(std::size_t rank) const { return kernels_[rank]; }
  Device& device(std::size_t rank) const { return kernels_[rank]->device(); }

  // Calls work(rank) for each rank in this process, side by side on the calling ThreadPool.
  void each(const std::function<void(std::size_t)>& work) const;

  // These three need every rank in this process. A result may be the argument's own memory.
  Array<float> send(const Array<float>& values, std::size_t from, std::size_t to) const;
  // Gives a copy for each rank.
  std::vector<Array<float>> broadcast(const Array<float>& values, std::size_t root = 0) const;
  // Part r is rank r's, and there may be fewer parts than ranks. They add in the lane tree over their
  // numbers.
  Array<float> tree_sum(std::span<const Array<float>> parts, std::size_t root = 0) const;

  // Runs the schedule in each run of schedule.ranks of `members`, which are ranks. The buffers are by rank.
  void run(const MoveSchedule& schedule, std::span<const std::size_t> members, std::span<float* const> inputs,
           std::span<float* const> outputs) const;

 private:
  std::vector<std::shared_ptr<Kernels>> kernels_;
  std::shared_ptr<Carrier> carrier_;
};

}  // namespace lockstep
