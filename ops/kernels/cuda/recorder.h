#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "devices/device.h"
#include "ops/kernels/cuda/queue.h"

namespace lockstep::gpu {

// A queue that is safe from any thread, and that can hold a run of tasks back to issue them as one. A step's
// run is much like the last step's, so its replay is kept, and only the tasks whose arguments differ, such as
// by the step's number or a batch's address, are told again. If a replay cannot be made or changed, it warns,
// and launches one by one from then on.
class Recorder final : public Queue, public Backlog, public std::enable_shared_from_this<Recorder> {
 public:
  static std::shared_ptr<Recorder> over(std::shared_ptr<Device> device, std::unique_ptr<Queue> target);
  ~Recorder() override;

  // As in Kernels.
  void together(const std::function<void()>& work);
  std::shared_ptr<void> hold_launches();

  std::string library() const override { return target_->library(); }
  void launch(const Launch& kernel) override { add(kernel); }
  bool takes(const Product& product) override;
  void multiply(const Product& product) override { add(product); }
  size_t scratch_bytes(const KeySort& sort) override;
  void sort(const KeySort& sort) override { add(sort); }

  bool is_empty() const override { return is_empty_; }
  void issue() override;
  bool has_failed() const override { return has_failed_; }

 private:
  struct Script {
    std::vector<Task> tasks;
    std::unique_ptr<Replay> replay;
  };

  Recorder(std::shared_ptr<Device> device, std::unique_ptr<Queue> target)
      : device_(std::move(device)), target_(std::move(target)) {}

  void add(const Task& task);
  // Null if the tasks are better launched one by one.
  Replay* replay_of_tasks();
  Replay* new_replay();

  std::shared_ptr<Device> device_;
  std::unique_ptr<Queue> target_;
  std::atomic<size_t> holds_ = 0;
  std::atomic<bool> is_empty_ = true;
  std::atomic<bool> has_failed_ = false;

  std::recursive_mutex mutex_;  // The device may call issue() from within the work that is being held back.
  bool can_replay_ = false;
  std::exception_ptr fault_;
  std::vector<Task> tasks_;
  std::list<Script> scripts_;             // The latest first.
  std::deque<std::uint64_t> seen_forms_;  // Hashes of the runs that have come once, the latest first.
};

}  // namespace lockstep::gpu
