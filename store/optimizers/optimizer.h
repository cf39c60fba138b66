#pragma once

#include <cstdint>

#include "ops/kernels/owner_kernels.h"
#include "store/optimizers/kinds.h"

namespace lockstep::optimizers {

// An optimizer's settings, turned into each step's plain numbers. It calls no C library function whose last
// bit could differ between hosts, so all owners agree.
class Optimizer {
 public:
  // Its state may come from an earlier job, which updated it so often.
  Optimizer(OptimizerSettings settings, WeightKind weights, std::uint64_t total_steps,
            std::uint64_t earlier_updates = 0);

  kernel::Rule rule() const { return rule_; }
  // The state beside a row of `width` weights.
  std::size_t state_floats(std::size_t width) const;
  // `plateaus` counts those that validation has found.
  double rate_at(std::uint64_t step, std::uint32_t plateaus = 0) const;
  // `update` counts the earlier steps that were not skipped.
  kernel::UpdateStep at_rate(double rate, std::uint64_t update, float clip_factor) const;

 private:
  OptimizerSettings settings_;
  const OptimizerKind* kind_;
  WeightKind weights_;
  std::uint64_t total_steps_;
  std::uint64_t earlier_updates_;
  kernel::Rule rule_;
};

}  // namespace lockstep::optimizers
