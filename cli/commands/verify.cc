#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "api/devices/device_choice.h"
#include "api/evaluation/reports.h"
#include "api/output/export_folder.h"
#include "api/output/metrics_log.h"
#include "api/output/progress.h"
#include "api/run/local_cluster.h"
#include "api/run/resume_rules.h"
#include "api/run/run_folder.h"
#include "api/run/verify_files.h"
#include "base/log.h"
#include "base/storage/paths.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/commands/commands.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using How = event::Ended::How;

struct Difference {
  std::uint64_t step = 0;
  std::string field;
  Json logged;
  Json replayed;
};

// Compares each replayed step with the line that the run logged for it.
class Comparison final : public run::JobWatcher {
 public:
  Comparison(const std::string& log, const JobOrder& order, std::uint64_t last_step)
      : log_(log),
        logged_(log_.next()),
        last_step_(last_step),
        batches_(order.job.train, order.sample_count),
        meter_(run::first_step(order), last_step) {}

  void hear(const JobEvent& event, Moment now) override {
    if (const auto* began = std::get_if<event::Began>(&event)) meter_.restart(now, began->samples);
    const auto* stepped = std::get_if<event::Stepped>(&event);
    if (stepped == nullptr) return;
    const std::uint64_t step = stepped->progress.step;
    meter_.record(now, step, stepped->samples, stepped->loss);
    while (logged_ && logged_->step < step) logged_ = log_.next();
    if (logged_ && logged_->step == step && step > reached_) compare(logged_->fields, *stepped);
    reached_ = std::max(reached_, step);
  }

  // A job that reaches its end goes on to its last checkpoint, whose fingerprint is of the whole state.
  bool has_seen_enough() const override {
    return difference_ || (reached_ >= last_step_ && last_step_ < batches_.total_steps());
  }
  bool wants_checkpoint() const override { return false; }

  const std::optional<Difference>& difference() const { return difference_; }
  std::uint64_t steps_compared() const { return steps_compared_; }

 private:
  void compare(const Json& logged, const event::Stepped& stepped) {
    ++steps_compared_;
    const Json replayed = Json::parse(output::metrics_line(stepped));
    // Not every step has a fingerprint, but each has the others.
    for (const char* field : {"fingerprint", "loss", "gradient_norm"}) {
      if (!logged.contains(field) || !replayed.contains(field) || logged[field] == replayed[field]) continue;
      difference_ = {stepped.progress.step, field, logged[field], replayed[field]};
      return;
    }
  }

  output::MetricsReader log_;
  std::optional<output::LoggedStep> logged_;
  std::uint64_t last_step_;
  BatchSchedule batches_;
  output::TrainingMeter meter_;
  std::uint64_t reached_ = 0;
  std::uint64_t steps_compared_ = 0;
  std::optional<Difference> difference_;
};

struct LoggedSteps {
  std::uint64_t last = 0;
  // The last that this build cannot repeat, or 0, and the version of the arithmetic that it had.
  std::uint64_t last_foreign = 0;
  Json foreign_arithmetic;
};

LoggedSteps survey(const std::string& log) {
  output::MetricsReader reader(log);
  LoggedSteps steps;
  while (const std::optional<output::LoggedStep> logged = reader.next()) {
    steps.last = logged->step;
    if (Json version = logged->fields.value("arithmetic", Json(kFirstArithmetic));
        version != kArithmeticVersion)
      steps = {steps.last, steps.last, std::move(version)};
  }
  if (steps.last == 0) throw bad_input({log}, "the run has logged no step");
  return steps;
}

std::string change_of_arithmetic(const LoggedSteps& logged) {
  return fmt::format(
      "the arithmetic has changed: steps up to {} had version {}, and this build has version {}",
      logged.last_foreign, logged.foreign_arithmetic.dump(-1, ' ', true), kArithmeticVersion);
}

// The sound ones, oldest first.
std::vector<checkpoint::Checkpoint> sound_checkpoints(const std::string& run,
                                                      std::vector<std::string>& damage) {
  const checkpoint::CheckpointDir checkpoints(storage::real_files(), run);
  std::vector<checkpoint::Checkpoint> sound;
  for (const std::uint64_t step : checkpoints.steps()) {
    if (std::optional<checkpoint::Checkpoint> checkpoint = checkpoints.if_sound(step, damage))
      sound.push_back(*checkpoint);
  }
  return sound;
}

// None stands for step 0.
std::optional<checkpoint::Checkpoint> choose_start(const std::string& run,
                                                   const std::vector<checkpoint::Checkpoint>& checkpoints,
                                                   const std::optional<std::uint64_t>& from,
                                                   const LoggedSteps& logged) {
  const bool starts_anew = logged.last_foreign == 0;
  if (from == 0 && starts_anew) return std::nullopt;
  std::vector<std::uint64_t> choices(starts_anew ? 1 : 0);
  for (const checkpoint::Checkpoint& checkpoint : checkpoints) {
    const std::uint64_t step = checkpoint.progress.step;
    if (step < logged.last_foreign || step >= logged.last) continue;
    if (!from || from == step) return checkpoint;
    choices.push_back(step);
  }
  if (choices.empty()) {
    throw bad_input({run}, change_of_arithmetic(logged) + ", so a replay would differ on any machine",
                    "verify the run with the release that trained it");
  }
  if (!from) return std::nullopt;
  throw bad_input({fmt::format("--from {}", *from)},
                  *from < logged.last_foreign
                      ? change_of_arithmetic(logged)
                      : "the run has no sound checkpoint of that step with logged steps after it",
                  fmt::format("use {}", fmt::join(choices, " or ")));
}

Job job_of(const std::string& run, const VerifyOptions& options) {
  const std::string path = fs::path(run) / output::kJobFile;
  Job job = read_job_file(path);
  run::keep_past_of_run(job, run);
  if (job.train.staleness.async) {
    throw bad_input(job.origin_of("train.staleness"), R"(a run with staleness = "async" cannot be repeated)");
  }
  job.cluster.workers = options.workers.value_or(job.cluster.workers);
  job.cluster.min_workers = 0;
  job.cluster.replicas = 1;
  job.cluster.double_check = 0;  // The replay is itself the check.
  // In fp32, any device repeats any other.
  if (job.train.precision == Precision::kFp32 && job.cluster.device == DeviceChoice::kCuda) {
    job.cluster.device = DeviceChoice::kAuto;
    job.cluster.devices = 0;
  }
  job.output.export_every.reset();
  job.output.checkpoint_every = {.steps = std::uint64_t{1} << 52};
  return job;
}

// `text` says what the replay found, if there was one.
int report_verdict(const Output& output, Json result, std::string text,
                   const std::vector<std::string>& damage) {
  if (!damage.empty()) result.update({{"same", false}, {"damaged", damage}});
  for (const std::string& finding : damage) text += fmt::format("damaged: {}\n", finding);
  report(output, result, text);
  return result.at("same") == true ? 0 : 1;
}

int verify_without_run(const std::string& path, const Output& output) {
  storage::Files& files = storage::real_files();
  if (!files.head_of(path) && !model_file::find_model(files, path) && !output::holds_an_export(path)) {
    throw bad_input({path}, "there is no run here",
                    "give the folder that `lockstep run` or `lockstep export` wrote, or a model file");
  }
  const run::FileCheck verdict = run::verify_files(path);
  const char* text = verdict.has_checksums ? "same: the files match their checksums\n"
                                           : "the model can be read, and was written without a checksum\n";
  return report_verdict(output, {{"same", true}, {"has_checksums", verdict.has_checksums}},
                        verdict.damage.empty() ? text : "", verdict.damage);
}

}  // namespace

int verify_run(const std::string& run, const VerifyOptions& options, const Output& output) {
  if (output::holds_an_export(run) || !storage::real_files().exists(fs::path(run) / output::kJobFile))
    return verify_without_run(run, output);
  std::vector<std::string> damage = run::verify_files(run).damage;
  const std::vector<checkpoint::Checkpoint> checkpoints = sound_checkpoints(storage::full_path(run), damage);
  if (damage.empty() && !checkpoints.empty()) {
    if (const std::optional<std::string> why = run::why_model_is_not_of(run, checkpoints.back()))
      damage.push_back(*why);
  }
  // The replay takes long, and may not be possible.
  for (const std::string& finding : damage) log_line("warning: " + finding);

  Job job = job_of(run, options);
  const devices::LocalDevices devices = devices::choose_devices(job);
  const std::string log = fs::path(run) / output::kMetricsFile;
  const LoggedSteps logged = survey(log);
  const std::uint64_t last_step = logged.last;
  if (logged.last_foreign > 0 && !damage.empty())
    return report_verdict(output, {{"steps_compared", 0}}, change_of_arithmetic(logged) + "\n", damage);
  const std::optional<checkpoint::Checkpoint> start = choose_start(run, checkpoints, options.from, logged);
  const storage::ScratchFolder scratch;  // So that the run is only read.
  job.output.dir = scratch.path();
  run::PreparedJob prepared = run::prepare_job(std::move(job));
  if (!checkpoints.empty()) {
    run::refuse_changed_past(prepared, checkpoints.back(), "verify", "undo the change");
    prepared.model = ModelSpec::from_json(checkpoints.back().model, {checkpoints.back().folder});
  }
  if (last_step > prepared.batches().total_steps())
    throw bad_input({log}, fmt::format("it has step {}, which is beyond the job's end", last_step));

  JobOrder order = prepared.order(start);
  // The log says where the run ended, so only a plateau can make a validation matter.
  if (!order.job.watches_for_plateaus()) order.valid.reset();
  order.job.train.early_stop.patience = 0;
  order.test.reset();
  log_line(devices.log_line);
  if (logged.last_foreign > 0) log_line(change_of_arithmetic(logged));
  log_line(fmt::format("replaying steps {} to {}", run::first_step(order) + 1, last_step));
  Comparison comparison(log, order, last_step);
  const run::LocalOutcome outcome = run::train_locally(order, devices.by_worker, comparison);
  if (outcome.signal != 0) return 128 + outcome.signal;
  if (outcome.ended.error && !comparison.has_seen_enough()) throw Error(*outcome.ended.error);

  std::optional<Difference> difference = comparison.difference();
  const std::optional<checkpoint::Checkpoint>& end = outcome.ended.checkpoint;
  if (!difference && end && !checkpoints.empty() && checkpoints.back().progress.step == end->progress.step &&
      checkpoints.back().fingerprint != end->fingerprint) {
    difference = {last_step, "checkpoint", checkpoints.back().fingerprint.hex(), end->fingerprint.hex()};
  }
  Json result = {{"same", !difference},
                 {"from", run::first_step(order)},
                 {"steps_compared", comparison.steps_compared()}};
  std::string text = fmt::format("same: {} replayed from step {}\n",
                                 counted(comparison.steps_compared(), "logged step"), run::first_step(order));
  if (difference) {
    result["first_difference"] = {{"step", difference->step},
                                  {"field", difference->field},
                                  {"logged", difference->logged},
                                  {"replayed", difference->replayed}};
    text = fmt::format("step {} is the first that differs: its {} was {}, and the replay's is {}\n",
                       difference->step, difference->field, difference->logged.dump(-1, ' ', true),
                       difference->replayed.dump());
  }
  return report_verdict(output, result, text, damage);
}

}  // namespace lockstep
