#include "coordinator/job/validations.h"

#include <cmath>

#include "job/batch_schedule.h"
#include "job/early_stop.h"

namespace lockstep {

Validations::Validations(const JobOrder& order)
    : order_(order), total_steps_(BatchSchedule(order.job.train, order.sample_count).total_steps()) {
  go_back_to(order.checkpoint);
}

bool Validations::is_owed(std::uint64_t step) const {
  const bool is_due =
      step == 0 ? validates_its_start(order_.job) : is_validated(order_.job.train, step, total_steps_);
  return order_.valid && is_due && (!record_ || record_->latest.step != step);
}

std::uint64_t Validations::chosen(std::uint64_t step) const {
  const TrainSettings& train = order_.job.train;
  return record_ && train.early_stop.patience > 0 ? chosen_validation(train, *record_).step : step;
}

bool Validations::allows_start_at(std::uint64_t step) const {
  if (!order_.valid) return true;
  const std::uint64_t latest = record_ ? record_->latest.step : 0;
  const std::uint64_t every = order_.job.train.eval_every;
  return step >= latest && (!follows_validation(order_.job) || step <= (latest / every + 1) * every);
}

const checkpoint::ValidationRecord& Validations::add(std::uint64_t step, const evaluation::Metrics& metrics) {
  checkpoint::StepMetrics latest{step, metrics.by_name()};
  std::erase_if(latest.values, [](const auto& metric) { return !std::isfinite(metric.second); });
  return record_.emplace(
      with_validation(order_.job, record_, std::move(latest), order_.valid.value_or(HeldOut()).digest));
}

void Validations::go_back_to(const std::optional<checkpoint::Checkpoint>& checkpoint) {
  record_ = order_.valid && checkpoint ? checkpoint->validation : std::nullopt;
}

}  // namespace lockstep
