#include "worker/engine.h"

#include <utility>

#include "base/storage/buckets.h"

namespace lockstep {

class Engine::Queue final : public WorkQueue {
 public:
  Queue(std::unique_ptr<WorkQueue> queue, ThreadPool& pool) : pool_(pool), queue_(std::move(queue)) {}

  void push(Task task) override {
    ++pushed_;
    queue_->push([this, task = std::move(task)] {
      pool_.run(task);
      ++finished_;
    });
  }

  Activity activity(const char* doing, bool on_disk, std::uint64_t noted) const {
    const std::uint64_t finished = finished_;
    return {doing, on_disk, pushed_ > finished, finished + pool_.progress() + noted};
  }

 private:
  ThreadPool& pool_;
  std::atomic<std::uint64_t> pushed_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  std::unique_ptr<WorkQueue> queue_;  // Last, so that its running task ends first.
};

Engine::Engine(Runtime& runtime, std::shared_ptr<Kernels> kernels, std::size_t threads)
    : Engine(runtime, DeviceGroup({std::move(kernels)}), threads, {}) {}

Engine::Engine(Runtime& runtime, DeviceGroup devices, std::size_t threads, Fabric fabric)
    : devices_(std::move(devices)),
      fabric_(std::move(fabric)),
      pool_(threads),
      // A GPU's step leaves the threads idle, and may be over before one could read the next batch.
      loader_(kernels()->has_one_stream() ? threads : 1),
      loading_(std::make_unique<Queue>(runtime.make_queue("load"), loader_)),
      computing_(std::make_unique<Queue>(runtime.make_queue("compute"), pool_)),
      owning_(std::make_unique<Queue>(runtime.make_queue("shard"), pool_)),
      disk_(std::make_unique<Queue>(runtime.make_queue("disk"), writer_)),
      exchanging_(fabric_.nccl ? runtime.make_queue("nccl") : nullptr) {}

Engine::~Engine() = default;

WorkQueue& Engine::loading() const { return *loading_; }
WorkQueue& Engine::computing() const { return *computing_; }
WorkQueue& Engine::owning() const { return *owning_; }
WorkQueue& Engine::disk() const { return *disk_; }

std::array<Engine::Activity, Engine::kQueues> Engine::activity() const {
  const std::uint64_t transfers = storage::transfer_progress();
  return {loading_->activity("reading from the disk", true, noted_ + transfers),
          computing_->activity("computing its lanes", false, noted_),
          owning_->activity("working on its shard", false, noted_),
          disk_->activity("writing a checkpoint", true, noted_ + transfers)};
}

}  // namespace lockstep
