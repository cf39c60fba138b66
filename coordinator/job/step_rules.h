#pragma once

#include <cstdint>
#include <vector>

#include "base/numeric/exact_sum.h"
#include "job/job.h"
#include "job/lanes.h"

// The coordinator's decisions, as pure functions.
namespace lockstep {

inline constexpr std::uint64_t kMostSkipsInARow = 10;

struct StepVerdict {
  bool skip = false;
  double gradient_norm = 0;
  float dense_clip = 1;
  float table_clip = 1;
  std::vector<float> group_clips;
};

// A group with a clip of its own is clipped by itself, and any other along with its kind of weight.
StepVerdict judge_step(const Job& job, const numeric::ExactSum& loss, numeric::ExactSum dense_squares,
                       numeric::ExactSum table_squares, std::vector<numeric::ExactSum> group_squares = {});

}  // namespace lockstep
