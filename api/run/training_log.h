#pragma once

#include "api/output/metrics_log.h"
#include "api/output/progress.h"
#include "api/run/local_cluster.h"
#include "api/run/run_folder.h"
#include "job/batch_schedule.h"

namespace lockstep::run {

struct TrainingTally {
  std::uint64_t recoveries = 0;
  std::uint64_t steps_redone = 0;
  double step_ms = 0;
  double samples_per_s = 0;
};

// What `run` keeps of a job's events: its metrics, its progress line, and the figures of its summary.
class TrainingLog final : public JobWatcher {
 public:
  // Once the workers have begun, so does the folder. Its log is kept up to the step that they hold.
  TrainingLog(const JobOrder& order, RunFolder& folder);

  void hear(const JobEvent& event, Moment now) override;
  void flush() override {
    if (metrics_) metrics_->flush();
  }

  // Why the log is not whole, if it is not.
  std::optional<Error> finish() { return metrics_ ? metrics_->flush() : std::nullopt; }

  TrainingTally tally() const {
    return {recoveries_, steps_redone_, meter_.step_ms(), meter_.samples_per_s()};
  }

 private:
  void open(std::uint64_t step);

  TrainSettings train_;
  BatchSchedule batches_;
  std::optional<checkpoint::ValidationRecord> validation_;  // Of the checkpoint that it starts from.
  RunFolder& folder_;
  std::optional<output::MetricsLog> metrics_;
  output::TrainingMeter meter_;
  std::uint64_t recoveries_ = 0;
  std::uint64_t steps_redone_ = 0;
};

}  // namespace lockstep::run
