#include "api/run/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "api/evaluation/predictor.h"
#include "api/output/metrics_log.h"
#include "base/numeric/elementary.h"
#include "data/sampling/sample_order.h"
#include "job/defaults.h"
#include "job/early_stop.h"

namespace lockstep::run {
namespace {

// Enough of a job's samples to tell a wrecked model, from all over them.
class SomeSamples final : public Samples {
 public:
  SomeSamples(const Samples& all, const Schema& schema)
      : all_(all),
        chosen_(data::sampling::evenly_spread(
            all.size(),
            schema.events ? kHistories : ceil_div(kPositions, std::max<std::size_t>(schema.context, 1)))) {}

  std::uint64_t size() const override { return chosen_.size(); }
  Batch read(std::span<const std::uint64_t> numbers) const override {
    std::vector<std::uint64_t> among_all(numbers.size());
    std::ranges::transform(numbers, among_all.begin(), [&](std::uint64_t number) { return chosen_[number]; });
    return all_.read(among_all);
  }
  std::string locator() const override { return {}; }

 private:
  static constexpr std::size_t kPositions = 2048;
  static constexpr std::size_t kHistories = 256;  // Each is scored against all items.

  const Samples& all_;
  std::vector<std::uint64_t> chosen_;
};

// Of a constant guess over all the training samples, since a few of them may lack a rare class or a huge
// label.
double constant_loss(const LearningTask& task) {
  if (task.kind == TaskKind::kNextToken) return numeric::log(static_cast<double>(task.vocabulary));
  if (task.kind == TaskKind::kRegression) return task.deviation * task.deviation;
  double total = 0;
  double sum = 0;
  for (const LabelClass& each : task.classes) {
    const auto count = static_cast<double>(each.count);
    total += count;
    sum += count > 0 ? count * numeric::log(count) : 0;
  }
  return numeric::log(total) - sum / total;
}

double constant_loss(const Schema& schema) {
  if (schema.events) return numeric::log(static_cast<double>(schema.events->items));
  if (schema.tasks.size() == 1) return constant_loss(schema.task());
  double sum = 0;
  for (const LearningTask& task : schema.tasks)
    sum += task.weight * (task.kind == TaskKind::kRegression ? 1 : constant_loss(task));
  return sum;
}

// 0 if the log does not have it.
double first_logged_loss(const Job& job) {
  const std::string path = job.output.dir + "/" + output::kMetricsFile;
  const std::optional<output::LoggedStep> first =
      storage::real_files().exists(path) ? output::MetricsReader(path).next() : std::nullopt;
  return first && first->step == 1 && first->fields["loss"].is_number() ? first->fields["loss"].get<double>()
                                                                        : 0;
}

double most_sound_loss(const PreparedJob& prepared, const evaluation::Metrics& metrics,
                       std::uint64_t updates) {
  constexpr std::uint64_t kUpdatesToSettle = 64;
  constexpr double kSettledExcess = 1.5;
  constexpr double kEarlyExcess = 4;
  const Schema& schema = prepared.dataset.schema;
  const double constant = std::max(metrics.baseline_loss, constant_loss(schema));
  const double even =
      std::max(constant, numeric::log(std::max(static_cast<double>(schema.task().classes.size()), 1.0)));
  // A model that has hardly trained is still much as it began, which is no fault of training.
  if (updates < kUpdatesToSettle) return kEarlyExcess * std::max(even, first_logged_loss(prepared.job));
  return kSettledExcess * (schema.format == InputKind::kText ? even : constant);
}

bool has_large_raw_values(const PreparedJob& prepared) {
  const Schema& schema = prepared.dataset.schema;
  const bool is_raw = schema.format == InputKind::kLibsvm
                          ? schema.entry_scaling == Scaling::kNone
                          : std::ranges::count(schema.numbers, Scaling::kNone, &NumberColumn::scaling) > 0;
  return is_raw && breadth_of(prepared.job, prepared.dataset) > kMostNarrowBreadth;
}

std::string likely_remedy(const PreparedJob& prepared) {
  const Job& job = prepared.job;
  if (has_large_raw_values(prepared)) {
    return fmt::format(R"(large values are the likely cause: train {}with data.scale = "standard")",
                       job.model.init ? "without model.init, whose model does not scale them, and " : "");
  }
  const bool by_tables = job.sets("optimizer.tables.rate") && job.table_optimizer.rate > job.optimizer.rate;
  return fmt::format("the rate is the likely cause: lower optimizer.{}rate from {:g}, or set optimizer.clip",
                     by_tables ? "tables." : "", by_tables ? job.table_optimizer.rate : job.optimizer.rate);
}

}  // namespace

void fail_if_diverged(const PreparedJob& prepared, event::Ended& ended) {
  const Job& job = prepared.job;
  if (ended.how != event::Ended::How::kDone || !ended.checkpoint || job.is_of_first_edition()) return;
  if (job.data.follow) return;  // Its first files may be long out of date.
  const checkpoint::Checkpoint checkpoint = chosen_checkpoint(
      job.train, checkpoint::CheckpointDir(storage::real_files(), job.output.dir), *ended.checkpoint);
  const Schema& schema = prepared.dataset.schema;
  const evaluation::Metrics metrics = evaluation::Predictor(model_of(storage::real_files(), checkpoint))
                                          .evaluate(SomeSamples(*prepared.dataset.train, schema),
                                                    evaluation::Predictor::Source::kTrainingData);
  const bool is_weightless = std::isnan(metrics.baseline_loss);
  if (is_weightless || metrics.loss <= most_sound_loss(prepared, metrics, checkpoint.progress.updates))
    return;
  ended.how = event::Ended::How::kFailed;
  ended.error = failure(fmt::format("training has diverged: at step {} the loss on the training samples is "
                                    "{:.4g}, and a constant guess has {:.4g}",
                                    checkpoint.progress.step, metrics.loss, metrics.baseline_loss),
                        likely_remedy(prepared));
}

}  // namespace lockstep::run
