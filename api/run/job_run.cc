#include "api/run/job_run.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include "api/evaluation/predictor.h"
#include "api/evaluation/reports.h"
#include "api/evaluation/unseen_ids.h"
#include "api/export/export_series.h"
#include "api/run/divergence.h"
#include "api/run/training_log.h"
#include "base/log.h"
#include "base/version.h"
#include "job/early_stop.h"

namespace lockstep::run {
namespace {

using How = event::Ended::How;

struct TrainingOutcome : LocalOutcome, TrainingTally {};

std::uint64_t own_peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
}

Json validation_summary(const PreparedJob& prepared, const checkpoint::Checkpoint& checkpoint) {
  if (!checkpoint.validation) return Json::object();
  const TrainSettings& train = prepared.job.train;
  const checkpoint::StepMetrics& chosen = chosen_validation(train, *checkpoint.validation);
  Json summary = {{"valid", {{"step", chosen.step}, {"samples", prepared.dataset.valid->size()}}}};
  summary["valid"].update(evaluation::as_json(chosen.values));
  if (train.early_stop.patience == 0) return summary;
  summary["best_step"] = chosen.step;
  summary["stopped_early"] = has_run_out_of_patience(train, checkpoint.validation) &&
                             checkpoint.progress.step < prepared.batches().total_steps();
  return summary;
}

Json summarise(const PreparedJob& prepared, const TrainingOutcome& outcome,
               const std::optional<evaluation::Metrics>& test) {
  const std::optional<checkpoint::Checkpoint>& checkpoint = outcome.ended.checkpoint;
  const checkpoint::TrainingProgress progress =
      checkpoint ? checkpoint->progress : checkpoint::TrainingProgress{};
  Json summary = {{"state", outcome.ended.state()},
                  {"steps", progress.step},
                  {"samples", prepared.samples_before(progress.step)},
                  {"fingerprint", checkpoint ? Json(checkpoint->fingerprint.hex()) : Json()},
                  {"train_loss", progress.epoch_samples > 0
                                     ? Json(progress.epoch_loss / static_cast<double>(progress.epoch_samples))
                                     : Json()}};
  if (prepared.dataset.valid && checkpoint) summary.update(validation_summary(prepared, *checkpoint));
  if (prepared.follower) {
    summary.update({{"files", prepared.follower->files_learnt_before(progress.step)},
                    {"files_set_aside", prepared.follower->files_set_aside()}});
  }
  if (test) summary["test"] = evaluation::as_json(*test);
  summary.update({{"name", prepared.job.name},
                  {"build", build_name()},
                  {"arithmetic", checkpoint ? checkpoint->arithmetic : kArithmeticVersion},
                  {"step_ms", outcome.step_ms},
                  {"samples_per_s", outcome.samples_per_s},
                  {"workers", prepared.job.cluster.workers},
                  {"device", prepared.job.cluster.device == DeviceChoice::kCuda ? "cuda" : "cpu"},
                  {"recoveries", outcome.recoveries},
                  {"steps_redone", outcome.steps_redone},
                  {"steps_skipped", progress.step - progress.updates},
                  {"peak_bytes", outcome.worker_peak_bytes + own_peak_bytes()}});
  if (outcome.ended.error) summary["error"] = outcome.ended.error->cause();
  return summary;
}

TrainingOutcome trained(const PreparedJob& prepared, RunFolder& folder, exports::ExportSeries& series,
                        const std::function<LocalOutcome(const JobOrder&, JobWatcher&)>& train) {
  const Job& job = prepared.job;
  const std::optional<checkpoint::Checkpoint>& checkpoint = folder.checkpoint();
  if (checkpoint && !folder.taken_over())
    log_line(fmt::format("resuming from step {}", checkpoint->progress.step));
  const bool is_over = checkpoint && is_final(job.train, *checkpoint, prepared.batches().total_steps());
  // Otherwise it waits for the workers, whose processors may yet rule the resume out.
  if (!checkpoint || is_over) folder.begin();
  if (is_over) {
    if (checkpoint->validation && storage::real_files().exists(folder.path(output::kHeldMetricsFile)))
      output::MetricsLog(job.output.dir, checkpoint->progress.step).add(checkpoint->validation->latest);
    checkpoint::CheckpointDir(storage::real_files(), job.output.dir).clear_after(UINT64_MAX);
    return {{{How::kDone, checkpoint}}};
  }
  if (checkpoint && checkpoint->arithmetic != kArithmeticVersion) {
    log_line(
        fmt::format("the arithmetic has changed from version {} to {}, so the steps after {} round otherwise "
                    "than they would have",
                    checkpoint->arithmetic, kArithmeticVersion, checkpoint->progress.step));
  }
  JobOrder order = prepared.order(checkpoint);
  order.check_folder = [&folder] {
    // The log should keep level with the checkpoints, but an object is sent whole, so a long one may lag.
    constexpr std::uint64_t kLargestLogKeptLevel = std::uint64_t{16} << 20;
    folder.check();
    folder.send_logs(kLargestLogKeptLevel);
  };
  order.export_checkpoint = [&](const checkpoint::Checkpoint& saved) { series.add_soon(saved); };
  // A crash may have come between the checkpoint and its export.
  if (checkpoint && job.output.export_every) series.add_soon(*checkpoint);
  if (prepared.follower && !prepared.is_replay) prepared.follower->watch();
  TrainingLog log(order, folder);
  TrainingOutcome outcome{train(order, log), log.tally()};

  folder.check();
  std::optional<Error>& error = outcome.ended.error;
  if (error && error->kind() == Error::Kind::kBadInput && !folder.has_begun()) throw Error(*error);
  const checkpoint::CheckpointDir checkpoints(storage::real_files(), job.output.dir, job_digest_of(order));
  if (folder.has_begun()) checkpoints.clear_after(UINT64_MAX);
  if (const std::optional<Error> unlogged = log.finish())
    log_line(fmt::format("warning: the log lacks its last steps: {}", unlogged->cause()));
  if (!error) folder.send_logs();
  // A job that was abandoned has not said which checkpoint was its last.
  if (std::vector<std::string> damage; !outcome.ended.checkpoint)
    outcome.ended.checkpoint = checkpoints.latest_sound(damage);
  return outcome;
}

}  // namespace

RunResult carry_out(const PreparedJob& prepared, RunFolder& folder,
                    const std::function<LocalOutcome(const JobOrder&, JobWatcher&)>& train) {
  for (const std::string& line : prepared.description()) log_line(line);
  for (const std::string& warning : prepared.warnings()) log_line("warning: " + warning);

  exports::ExportSeries series(folder.path(output::kExportsFolder), prepared.dataset.category_texts,
                               prepared.dataset.schema.decimal);
  TrainingOutcome outcome = trained(prepared, folder, series, train);
  // A stop is how a job that follows its data comes to an end.
  const bool has_ended =
      outcome.ended.how == How::kDone ||
      (outcome.ended.how == How::kStopped && prepared.follower && !prepared.is_replay && folder.has_begun());
  if (prepared.follower)
    prepared.follower->stop(has_ended && outcome.ended.checkpoint ? outcome.ended.checkpoint->progress.step
                                                                  : 0);
  fail_if_diverged(prepared, outcome.ended);
  std::optional<evaluation::Metrics> test;
  if (has_ended && outcome.ended.how != How::kFailed && outcome.ended.checkpoint) {
    const Job& job = prepared.job;
    const checkpoint::Checkpoint& last = *outcome.ended.checkpoint;
    const checkpoint::CheckpointDir checkpoints(storage::real_files(), job.output.dir, last.job_digest);
    const checkpoint::Checkpoint chosen = chosen_checkpoint(job.train, checkpoints, last);
    const std::string model = folder.publish_model(chosen);
    if (job.output.export_every) series.add(chosen);
    if (outcome.ended.test) {
      test = outcome.ended.test;
      test->unseen =
          evaluation::unseen_shares(read_model_file(storage::real_files(), model), *prepared.dataset.test);
    } else if (prepared.dataset.test) {
      // Training was over before this run, so there were no workers.
      test = evaluation::Predictor(model).test(
          *prepared.dataset.test, job.data.holdout > 0 ? evaluation::Predictor::Source::kTrainingData
                                                       : evaluation::Predictor::Source::kOwnFiles);
    }
  }
  return {summarise(prepared, outcome, test), test, outcome.ended.error,
          outcome.ended.how == How::kStopped ? outcome.signal : 0, outcome.ended.how};
}

void write_summary(const RunFolder& folder, const RunResult& result) {
  try {
    folder.write_summary(result.summary);
  } catch (const Error&) {
    if (!result.error) throw;  // Else the disk is most likely why the job failed, which says more.
  }
}

}  // namespace lockstep::run
