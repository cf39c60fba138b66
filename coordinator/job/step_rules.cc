#include "coordinator/job/step_rules.h"

#include <algorithm>
#include <cmath>

#include "job/optimizer_groups.h"

namespace lockstep {
namespace {

// As PyTorch's clip_grad_norm_.
float clip_factor(double limit, const numeric::ExactSum& squares) {
  return limit > 0 ? static_cast<float>(std::min(1.0, limit / (std::sqrt(squares.value()) + 1e-6))) : 1;
}

}  // namespace

StepVerdict judge_step(const Job& job, const numeric::ExactSum& loss, numeric::ExactSum dense_squares,
                       numeric::ExactSum table_squares, std::vector<numeric::ExactSum> group_squares) {
  // A running average's gradient is no gradient of the loss, so it is part of no norm.
  const std::size_t averages = group_of_averages(job);
  group_squares.resize(averages + 1);
  numeric::ExactSum all_squares = dense_squares;
  all_squares += table_squares;
  for (std::size_t group = 0; group < averages; ++group) {
    all_squares += group_squares[group];
    if (job.groups[group / 2].settings.clip == 0)
      (group % 2 == 0 ? dense_squares : table_squares) += group_squares[group];
  }
  StepVerdict verdict{!all_squares.finite || !loss.finite || !group_squares[averages].finite,
                      std::sqrt(all_squares.value())};
  verdict.group_clips.assign(averages + 1, 1);
  if (verdict.skip) return verdict;

  const bool tables_apart = job.table_optimizer.clip > 0;
  if (!tables_apart) dense_squares += table_squares;
  verdict.dense_clip = clip_factor(job.optimizer.clip, dense_squares);
  verdict.table_clip =
      tables_apart ? clip_factor(job.table_optimizer.clip, table_squares) : verdict.dense_clip;
  for (std::size_t group = 0; group < averages; group += 2) {
    const double limit = job.groups[group / 2].settings.clip;
    group_squares[group] += group_squares[group + 1];
    verdict.group_clips[group] = limit > 0 ? clip_factor(limit, group_squares[group]) : verdict.dense_clip;
    verdict.group_clips[group + 1] = limit > 0 ? verdict.group_clips[group] : verdict.table_clip;
  }
  return verdict;
}

}  // namespace lockstep
