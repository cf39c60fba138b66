#pragma once

#include <optional>

#include "coordinator/job/job_order.h"

namespace lockstep {

// A job's validations so far, and what follows from them. No step past a validation is committed before its
// result is here, and checkpoints record what is here, so no fault can skip one or go past a stop.
class Validations {
 public:
  explicit Validations(const JobOrder& order);

  const std::optional<checkpoint::ValidationRecord>& record() const { return record_; }
  std::uint32_t plateaus() const { return record_ && record_->plateaus ? record_->plateaus->count : 0; }

  bool is_owed(std::uint64_t step) const;
  // Whether the step's weights are the best so far, which only a checkpoint can keep.
  bool is_best(std::uint64_t step) const { return record_ && record_->best && record_->best->step == step; }
  // The step whose weights are the model, if the job ends at this one.
  std::uint64_t chosen(std::uint64_t step) const;
  // Whether the job may go on from the workers' state at this step: not before the latest validation, nor
  // past one that steers the job and whose result has been lost.
  bool allows_start_at(std::uint64_t step) const;

  const checkpoint::ValidationRecord& add(std::uint64_t step, const evaluation::Metrics& metrics);
  void go_back_to(const std::optional<checkpoint::Checkpoint>& checkpoint);

 private:
  const JobOrder& order_;
  std::uint64_t total_steps_;
  std::optional<checkpoint::ValidationRecord> record_;
};

}  // namespace lockstep
