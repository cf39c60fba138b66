#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "job/job.h"

namespace lockstep {

// The length of a job that follows its data and sets none.
inline constexpr std::uint64_t kEndless = std::uint64_t{1} << 40;

// With data.follow, the samples that arrived together. They are an epoch of their own.
struct Segment {
  std::string samples;  // As open_samples() takes it. Empty once no step needs them.
  std::uint64_t count = 0;
  std::uint64_t first_step = 0;
  std::uint64_t samples_before = 0;
};

// Which positions of which epoch each step trains on. An epoch ends with its short batch.
class BatchSchedule {
 public:
  // With `segments`, which come in order, it knows only their steps.
  BatchSchedule(const TrainSettings& train, std::uint64_t samples, std::vector<Segment> segments = {})
      : train_(train), samples_(samples), segments_(std::move(segments)) {}

  std::uint64_t steps_per_epoch() const { return ceil_div(samples_, train_.batch); }
  std::uint64_t total_steps() const {
    return train_.steps > 0 ? train_.steps : train_.epochs > 0 ? train_.epochs * steps_per_epoch() : kEndless;
  }
  // How many of those have their samples.
  std::uint64_t ready_steps() const {
    if (segments_.empty()) return total_steps();
    return std::min(total_steps(),
                    segments_.back().first_step + ceil_div(segments_.back().count, train_.batch));
  }
  std::uint64_t lane_rows() const { return ceil_div(train_.batch, train_.lanes); }

  // Its place among the segments, or 0 if there are none.
  std::size_t segment_of(std::uint64_t step) const {
    const auto later = std::ranges::upper_bound(segments_, step, {}, &Segment::first_step);
    return static_cast<std::size_t>(std::max<std::ptrdiff_t>(later - segments_.begin() - 1, 0));
  }
  // A number that tells the step's epoch from any other.
  std::uint64_t epoch(std::uint64_t step) const {
    return segments_.empty() ? step / steps_per_epoch() : epoch_of(step).first_step;
  }
  std::uint64_t first_position(std::uint64_t step) const {
    return (step - epoch_of(step).first_step) * train_.batch;
  }
  std::uint64_t batch_size(std::uint64_t step) const {
    return std::min(train_.batch, epoch_of(step).count - first_position(step));
  }
  bool ends_an_epoch(std::uint64_t step) const {
    return first_position(step) + train_.batch >= epoch_of(step).count;
  }
  std::uint64_t samples_before(std::uint64_t step) const {
    return epoch_of(step).samples_before + std::min(first_position(step), epoch_of(step).count);
  }

 private:
  struct Epoch {
    std::uint64_t count = 0;
    std::uint64_t first_step = 0;
    std::uint64_t samples_before = 0;
  };

  Epoch epoch_of(std::uint64_t step) const {
    if (segments_.empty())
      return {samples_, step - step % steps_per_epoch(), step / steps_per_epoch() * samples_};
    const Segment& segment = segments_[segment_of(step)];
    return {segment.count, segment.first_step, segment.samples_before};
  }

  TrainSettings train_;
  std::uint64_t samples_;
  std::vector<Segment> segments_;
};

}  // namespace lockstep
