#include "coordinator/job/step_rules.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// As PyTorch's clip_grad_norm_.
float clip_factor(double limit, const numeric::ExactSum& squares) {
  return limit > 0 ? static_cast<float>(std::min(1.0, limit / (std::sqrt(squares.value()) + 1e-6))) : 1;
}

}  // namespace

StepVerdict judge_step(const Job& job, const numeric::ExactSum& loss, const numeric::ExactSum& dense_squares,
                       const numeric::ExactSum& table_squares) {
  numeric::ExactSum all_squares = dense_squares;
  all_squares += table_squares;
  const double norm = std::sqrt(all_squares.value());
  if (!all_squares.finite || !loss.finite) return {.skip = true, .gradient_norm = norm};
  if (job.table_optimizer.clip > 0) {
    return {false, norm, clip_factor(job.optimizer.clip, dense_squares),
            clip_factor(job.table_optimizer.clip, table_squares)};
  }
  const float factor = clip_factor(job.optimizer.clip, all_squares);
  return {false, norm, factor, factor};
}

}  // namespace lockstep
