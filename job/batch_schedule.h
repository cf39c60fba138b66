#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "job/job.h"

namespace lockstep {

// Which positions of which epoch each step trains on. An epoch ends with its short batch.
class BatchSchedule {
 public:
  BatchSchedule(const TrainSettings& train, std::uint64_t samples) : train_(train), samples_(samples) {}

  std::uint64_t steps_per_epoch() const { return ceil_div(samples_, train_.batch); }
  std::uint64_t total_steps() const {
    return train_.steps > 0 ? train_.steps : train_.epochs * steps_per_epoch();
  }
  std::uint64_t lane_rows() const { return ceil_div(train_.batch, train_.lanes); }

  std::uint64_t epoch(std::uint64_t step) const { return step / steps_per_epoch(); }
  std::uint64_t first_position(std::uint64_t step) const { return step % steps_per_epoch() * train_.batch; }
  std::uint64_t batch_size(std::uint64_t step) const {
    return std::min(train_.batch, samples_ - first_position(step));
  }
  std::uint64_t samples_before(std::uint64_t step) const {
    return epoch(step) * samples_ + first_position(step);
  }

 private:
  TrainSettings train_;
  std::uint64_t samples_;
};

}  // namespace lockstep
