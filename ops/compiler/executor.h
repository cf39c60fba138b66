#pragma once

#include <memory>
#include <span>

#include "ops/compiler/plan.h"

namespace lockstep::ir {

// A plan, with what its ops keep on one device. Safe from any thread.
class Executable {
 public:
  Executable(std::shared_ptr<const Plan> plan, Device& device, size_t most_lanes);

  const Plan& plan() const { return *plan_; }

 private:
  friend class Frame;

  std::shared_ptr<const Plan> plan_;
  std::vector<Bytes> constants_;  // By node.
};

// One pass through one stage of an executable's plan. All that it is given must outlive it.
class Frame {
 public:
  // `buffers` are the two workspaces, and then the caller's.
  Frame(const Executable& executable, const Stage& stage, Kernels& kernels, const LaneRange& range,
        std::span<float* const> buffers)
      : Frame(executable, stage, kernels, range, buffers, 0, stage.waves()) {}
  // For only some of the waves, which need only the buffers that they touch.
  Frame(const Executable& executable, const Stage& stage, Kernels& kernels, const LaneRange& range,
        std::span<float* const> buffers, size_t first_wave, size_t end_wave);

  void run_wave(size_t wave) const;
  void run() const;

  // What the stage's step would be given to run.
  Launch launch_of(const Step& step) const;
  Matrix result(size_t number) const { return matrix_at(executable_.plan().results[number].slot); }

 private:
  const LaneRange& range_at(Level level) const {
    return is_ragged(level) ? ragged_[sequence_of(level)] : range_;
  }
  Matrix matrix_at(const Slot& slot) const;
  void run_step(const Step& step) const { step.op->run(launch_of(step)); }

  const Executable& executable_;
  const Stage& stage_;
  Kernels& kernels_;
  LaneRange range_;
  std::vector<LaneRange> ragged_;  // By sequence.
  std::span<float* const> buffers_;
  size_t first_wave_;
  size_t end_wave_;
  size_t first_operand_;
  std::vector<Matrix> operands_;
};

}  // namespace lockstep::ir
