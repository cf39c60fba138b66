#include "job/early_stop.h"

#include <algorithm>

namespace lockstep {
namespace {

// A tie goes to the earlier step.
bool improves_on(const EarlyStop& rule, const checkpoint::StepMetrics& later,
                 const std::optional<checkpoint::StepMetrics>& best) {
  const std::string name = rule.metric.value_or("loss");
  const std::optional<double> value = metric_of(later, name);
  if (!value || !best) return value.has_value();
  const double to_beat = metric_of(*best, name).value_or(0);
  return name == "loss" || name == "rmse" ? *value < to_beat : *value > to_beat;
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
  const auto found = std::ranges::find(metrics.values, name, &std::pair<std::string, double>::first);
  return found == metrics.values.end() ? std::nullopt : std::optional(found->second);
}

// A last step between two multiples never becomes `best`, so that a run that is extended past it ends as one
// that was longer from the start.
checkpoint::ValidationRecord with_validation(const TrainSettings& train,
                                             const std::optional<checkpoint::ValidationRecord>& before,
                                             checkpoint::StepMetrics latest, Hash128 data_digest) {
  checkpoint::ValidationRecord record{data_digest, std::move(latest), before ? before->best : std::nullopt};
  if (train.early_stop.patience > 0 && record.latest.step % train.eval_every == 0 &&
      improves_on(train.early_stop, record.latest, record.best))
    record.best = record.latest;
  return record;
}

bool has_run_out_of_patience(const TrainSettings& train, const checkpoint::Checkpoint& checkpoint) {
  if (train.early_stop.patience == 0 || train.eval_every == 0 || !checkpoint.validation) return false;
  const checkpoint::ValidationRecord& record = *checkpoint.validation;
  return (record.latest.step - (record.best ? record.best->step : 0)) / train.eval_every >=
         train.early_stop.patience;
}

const checkpoint::StepMetrics& chosen_validation(const TrainSettings& train,
                                                 const checkpoint::ValidationRecord& record) {
  return record.best && !improves_on(train.early_stop, record.latest, record.best) ? *record.best
                                                                                   : record.latest;
}

bool is_final(const TrainSettings& train, const checkpoint::Checkpoint& checkpoint,
              std::uint64_t total_steps) {
  return has_run_out_of_patience(train, checkpoint) ||
         (checkpoint.progress.step == total_steps &&
          (train.eval_every == 0 || has_own_validation(checkpoint)));
}

checkpoint::Checkpoint chosen_checkpoint(const TrainSettings& train,
                                         const checkpoint::CheckpointDir& checkpoints,
                                         const checkpoint::Checkpoint& last) {
  if (train.early_stop.patience == 0 || !last.validation) return last;
  return checkpoints.read(chosen_validation(train, *last.validation).step);
}

}  // namespace lockstep
