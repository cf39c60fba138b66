#include "api/run/training_log.h"

#include "job/early_stop.h"

namespace lockstep::run {

TrainingLog::TrainingLog(const JobOrder& order, RunFolder& folder)
    : train_(order.job.train),
      batches_(order.job.train, order.sample_count),
      validation_(order.checkpoint ? order.checkpoint->validation : std::nullopt),
      folder_(folder),
      meter_(first_step(order), batches_.total_steps()) {}

// A crash may have come between a checkpoint and the logging of its validation.
void TrainingLog::open(std::uint64_t step) {
  folder_.begin();
  flush();
  metrics_.emplace(folder_.folder_of_logs(), step);
  if (validation_) metrics_->add(validation_->latest);
}

void TrainingLog::hear(const JobEvent& event, Moment now) {
  const auto* stepped = std::get_if<event::Stepped>(&event);
  const bool validated_step =
      stepped != nullptr && is_validated(train_, stepped->progress.step, batches_.total_steps());
  // Other steps go to files that are open already, and there are too many to check.
  if (stepped == nullptr || validated_step) folder_.check();
  if (stepped != nullptr) {
    if (metrics_) metrics_->add(*stepped, validated_step);
    meter_.record(now, stepped->progress.step, stepped->samples, stepped->loss);
  } else if (const auto* began = std::get_if<event::Began>(&event)) {
    if (!metrics_ || began->after_wrong_result) open(began->step);
    recoveries_ += began->recovery ? 1 : 0;
    steps_redone_ += began->steps_redone;
    meter_.restart(now, began->samples);
  } else if (const auto* validated = std::get_if<event::Validated>(&event)) {
    if (metrics_) metrics_->add(validated->record.latest);
    meter_.restart(now);
  } else if (std::holds_alternative<event::Saving>(event) || std::holds_alternative<event::Ended>(event)) {
    // A checkpoint must never be ahead of the log, or a resume would leave a gap in it.
    flush();
  }
}

}  // namespace lockstep::run
