#include "job/early_stop.h"

#include <algorithm>

#include "base/text.h"
#include "job/batch_schedule.h"

namespace lockstep {
namespace {

bool is_better(const std::string& metric, double value, double other) {
  return metric.ends_with("loss") || metric.ends_with("rmse") ? value < other : value > other;
}

void watch_for_plateau(const Job& job, checkpoint::ValidationRecord& record) {
  const std::string name = job.train.early_stop.metric.value_or("loss");
  const std::optional<double> value = metric_of(record.latest, name);
  if (!record.plateaus) {
    if (value) record.plateaus = {*value};
    return;
  }
  checkpoint::Plateaus& plateaus = *record.plateaus;
  if (value && is_better(name, *value, plateaus.best)) {
    plateaus = {*value, 0, plateaus.count};
  } else if (++plateaus.waited >= job.plateau_patience) {
    plateaus = {plateaus.best, 0, plateaus.count + 1};
  }
}

// A tie goes to the earlier step.
bool improves_on(const EarlyStop& rule, const checkpoint::StepMetrics& later,
                 const std::optional<checkpoint::StepMetrics>& best) {
  const std::string name = rule.metric.value_or("loss");
  const std::optional<double> value = metric_of(later, name);
  if (!value || !best) return value.has_value();
  return is_better(name, *value, metric_of(*best, name).value_or(0));
}

}  // namespace

bool is_validated(const TrainSettings& train, std::uint64_t step, std::uint64_t total_steps) {
  return train.eval_every > 0 && step > 0 && (step % train.eval_every == 0 || step == total_steps);
}

bool validates_its_start(const Job& job) {
  return job.model.init && job.train.early_stop.patience > 0 && !job.is_of_first_edition();
}

bool has_own_validation(const checkpoint::Checkpoint& checkpoint) {
  return checkpoint.validation && checkpoint.validation->latest.step == checkpoint.progress.step;
}

std::optional<double> metric_of(const checkpoint::StepMetrics& metrics, const std::string& name) {
  const auto found =
      std::ranges::find(metrics.values, lower(name), [](const auto& each) { return lower(each.first); });
  return found == metrics.values.end() ? std::nullopt : std::optional(found->second);
}

// A last step between two multiples never becomes `best`, so that a run that is extended past it ends as one
// that was longer from the start.
checkpoint::ValidationRecord with_validation(const Job& job,
                                             const std::optional<checkpoint::ValidationRecord>& before,
                                             checkpoint::StepMetrics latest, Hash128 data_digest) {
  checkpoint::ValidationRecord record = before.value_or(checkpoint::ValidationRecord());
  record.data_digest = data_digest;
  record.latest = std::move(latest);
  const TrainSettings& train = job.train;
  if (record.latest.step % train.eval_every != 0) return record;
  if (train.early_stop.patience > 0 && improves_on(train.early_stop, record.latest, record.best))
    record.best = record.latest;
  if (job.watches_for_plateaus()) watch_for_plateau(job, record);
  return record;
}

bool has_run_out_of_patience(const TrainSettings& train,
                             const std::optional<checkpoint::ValidationRecord>& record) {
  if (train.early_stop.patience == 0 || train.eval_every == 0 || !record) return false;
  return (record->latest.step - (record->best ? record->best->step : 0)) / train.eval_every >=
         train.early_stop.patience;
}

const checkpoint::StepMetrics& chosen_validation(const TrainSettings& train,
                                                 const checkpoint::ValidationRecord& record) {
  return record.best && !improves_on(train.early_stop, record.latest, record.best) ? *record.best
                                                                                   : record.latest;
}

bool is_final(const TrainSettings& train, const checkpoint::Checkpoint& checkpoint,
              std::uint64_t total_steps) {
  return has_run_out_of_patience(train, checkpoint.validation) ||
         (checkpoint.progress.step == total_steps &&
          (train.eval_every == 0 || has_own_validation(checkpoint)));
}

bool may_have_ended_at(const Job& job, const checkpoint::Checkpoint& last) {
  return job.data.follow ||
         is_final(job.train, last, BatchSchedule(job.train, last.sample_count).total_steps());
}

checkpoint::Checkpoint chosen_checkpoint(const TrainSettings& train,
                                         const checkpoint::CheckpointDir& checkpoints,
                                         const checkpoint::Checkpoint& last) {
  if (train.early_stop.patience == 0 || !last.validation) return last;
  return checkpoints.read(chosen_validation(train, *last.validation).step);
}

}  // namespace lockstep
