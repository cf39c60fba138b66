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
};

StepVerdict judge_step(const Job& job, const numeric::ExactSum& loss, const numeric::ExactSum& dense_squares,
                       const numeric::ExactSum& table_squares);

}  // namespace lockstep
