#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "actors/runtime.h"
#include "devices/thread_pool.h"
#include "ops/mesh/device_group.h"

namespace lockstep {

// Some devices, and the threads that feed them for the actors of one process.
// Each queue has a thread of its own, so that a long step holds up no pull, batch or checkpoint.
class Engine {
 public:
  // A queue at one moment. It is stuck if it stays busy and its pulse stands still.
  struct Activity {
    const char* doing = "";
    bool on_disk = false;
    bool busy = false;
    std::uint64_t pulse = 0;
  };
  static constexpr std::size_t kQueues = 4;

  // How its first device reaches other workers' without the host, if it can.
  struct Fabric {
    std::shared_ptr<Nccl> nccl;
    std::string gpu;  // Its serial.
  };

  Engine(Runtime& runtime, DeviceGroup devices, std::size_t threads, Fabric fabric);
  Engine(Runtime& runtime, std::shared_ptr<Kernels> kernels, std::size_t threads);
  ~Engine();

  const DeviceGroup& devices() const { return devices_; }
  // Of the first device, which holds the shard.
  const std::shared_ptr<Kernels>& kernels() const { return devices_.kernels(0); }
  const Fabric& fabric() const { return fabric_; }
  WorkQueue& loading() const;
  WorkQueue& computing() const;
  WorkQueue& owning() const;
  WorkQueue& disk() const;
  // Only with a fabric. It waits for other workers, so it is no part of this one's activity.
  WorkQueue& exchanging() const { return *exchanging_; }

  std::array<Activity, kQueues> activity() const;
  // For work that moves on without starting tasks in a pool.
  void note_progress() { ++noted_; }

 private:
  class Queue;

  DeviceGroup devices_;
  Fabric fabric_;
  std::atomic<std::uint64_t> noted_ = 0;
  ThreadPool pool_;
  ThreadPool loader_;
  ThreadPool writer_{1};
  std::unique_ptr<Queue> loading_;
  std::unique_ptr<Queue> computing_;
  std::unique_ptr<Queue> owning_;
  std::unique_ptr<Queue> disk_;
  std::unique_ptr<WorkQueue> exchanging_;
};

}  // namespace lockstep
