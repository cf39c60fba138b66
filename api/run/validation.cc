#include "api/run/validation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "devices/thread_pool.h"
#include "job/early_stop.h"
#include "job/evaluation/scores.h"

namespace lockstep::run {
namespace {

constexpr std::size_t kSamplesAtOnce = 1024;

double mean_weight_of(const Job& job, const Samples& samples) {
  if (!job.data.weight) return 1;
  std::vector<double> sums(ceil_div(samples.size(), kSamplesAtOnce));
  parallel_for(sums.size(), [&](std::size_t run) {
    const Batch batch = read_run(samples, run * kSamplesAtOnce, kSamplesAtOnce);
    sums[run] = std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0);
  });
  const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  if (total == 0) throw bad_input(job.origin_of("data.weight"), "every training sample has a weight of 0");
  return total / static_cast<double>(samples.size());
}

// Which metrics there are depends on the task and the samples, so any scores will tell.
std::vector<std::string> metrics_offered(const Dataset& dataset) {
  if (dataset.schema.is_of_tokens()) return {"loss"};
  if (dataset.schema.format == InputKind::kText) return {"loss", "accuracy"};
  if (dataset.schema.events) return {"loss", "hit_rate_at_10", "ndcg_at_10", "mrr"};
  const std::size_t outputs = output_count(dataset.schema);
  const auto zeros = Array<float>::filled(kSamplesAtOnce * outputs, 0);
  evaluation::MetricsTally tally(dataset.schema);
  for (std::uint64_t first = 0; first < dataset.valid->size(); first += kSamplesAtOnce) {
    const Batch batch = read_run(*dataset.valid, first, kSamplesAtOnce);
    tally.add(tally.measure(packed_matrix(zeros.data(), batch.size, outputs), batch.labels.span(),
                            batch.weights.span(), batch.groups.span()));
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : tally.finish().by_name()) {
    if (!name.ends_with("calibration") && !name.ends_with("baseline_loss") && std::isfinite(value))
      names.push_back(name);
  }
  return names;
}

// The class that every sample with any weight has, if there are not two.
std::optional<std::size_t> only_class_of(const Samples& samples, std::size_t task) {
  std::optional<std::size_t> only;
  for (std::uint64_t first = 0; first < samples.size(); first += kSamplesAtOnce) {
    const Batch batch = read_run(samples, first, kSamplesAtOnce);
    for (std::size_t row = 0; row < batch.size; ++row) {
      const float label = batch.labels[row * (batch.labels.size() / batch.size) + task];
      if (std::isnan(label) || (!batch.weights.empty() && batch.weights[row] == 0)) continue;
      const auto number = static_cast<std::size_t>(label);
      if (only.value_or(number) != number) return std::nullopt;
      only = number;
    }
  }
  return only;
}

// A handful of samples may well have one class by chance, and no other choice of them would measure much.
void expect_two_classes(PreparedJob& prepared, const Samples& samples, const std::string& key,
                        bool is_cut_from_training, std::size_t number) {
  constexpr std::uint64_t kHandful = 5;
  Job& job = prepared.job;
  const Schema& schema = prepared.dataset.schema;
  const LearningTask& task = schema.tasks[number];
  const bool is_binary = task.kind == TaskKind::kBinary;
  if (!is_binary && (task.kind != TaskKind::kMulticlass || !is_cut_from_training)) return;
  const std::optional<std::size_t> only = only_class_of(samples, number);
  if (!only) return;
  const std::string cause =
      fmt::format("every sample of {} has the label {}{}, so {}", key, quoted_text(task.classes[*only].name),
                  schema.tasks.size() > 1 ? " in " + quoted_text(task.label) : "",
                  is_binary ? "it has no AUC" : "it measures no other class");
  // One rare task among several should not stop the others.
  if (samples.size() <= kHandful || job.is_of_first_edition() || schema.tasks.size() > 1)
    return job.warnings.push_back(job.origin_of(key).text() + ": " + cause);
  throw bad_input(
      job.origin_of(key), cause,
      !is_cut_from_training
          ? fmt::format("give {} rows of both classes, or remove it and measure them with lockstep eval", key)
      : job.data.split == Split::kTail
          ? fmt::format(R"(if the rows are sorted, set data.split = "random"; otherwise raise {})", key)
          : fmt::format("raise {}, or use another seed or data.split", key));
}

void expect_two_classes(PreparedJob& prepared, const Samples& samples, const std::string& key,
                        bool is_cut_from_training) {
  for (std::size_t task = 0; task < prepared.dataset.schema.tasks.size(); ++task)
    expect_two_classes(prepared, samples, key, is_cut_from_training, task);
}

void check_early_stop(const Job& job, const Dataset& dataset) {
  if (!job.train.early_stop.metric) return;
  const std::string& metric = *job.train.early_stop.metric;
  const std::vector<std::string> offered = metrics_offered(dataset);
  if (offered.empty())
    throw bad_input(job.origin_of("data.valid"), "every validation sample has a weight of 0");
  if (std::ranges::count(offered, lower(metric), [](const std::string& name) { return lower(name); }) > 0)
    return;
  const bool needs_groups = metric == "group_auc" || metric == "ndcg" || metric == "ndcg_at_10";
  throw bad_input(job.origin_of("train.early_stop.metric"),
                  fmt::format("the validation samples have no metric {} to stop by", quoted_text(metric)),
                  needs_groups && !job.data.group && !dataset.schema.events
                      ? R"(set data.group to the column of groups, or for libsvm to "qid")"
                      : fmt::format("use one of: {}", fmt::join(offered, ", ")));
}

}  // namespace

void prepare_evaluation(PreparedJob& prepared) {
  Job& job = prepared.job;
  if (job.train.negative_rate.value_or(1) != 1 && prepared.dataset.schema.tasks.size() > 1)
    throw bad_input(job.origin_of("train.negative_rate"), "train.negative_rate is for a job with one label");
  if (job.train.negative_rate.value_or(1) != 1 && prepared.dataset.schema.task().kind != TaskKind::kBinary) {
    throw bad_input(job.origin_of("train.negative_rate"),
                    fmt::format("train.negative_rate is for a binary task, and this one is {}",
                                name_of(prepared.dataset.schema.task().kind)));
  }
  prepared.model.negative_rate = job.train.negative_rate.value_or(1);
  prepared.model.mean_weight = mean_weight_of(job, *prepared.dataset.train);

  if (const auto& test = prepared.dataset.test)
    expect_two_classes(prepared, *test, job.data.holdout > 0 ? "data.holdout" : "data.test",
                       job.data.holdout > 0);
  if (!prepared.dataset.valid) {
    const char* remedy = "set data.valid to a file, or to a fraction of the training data such as 0.1";
    if (job.watches_for_plateaus())
      throw bad_input(job.origin_of("optimizer.schedule"),
                      R"(the schedule "plateau" needs samples to validate on)", remedy);
    if (job.train.eval_every == 0 && !job.train.early_stop.metric) return;
    for (const char* key :
         {"train.eval_every", "train.early_stop.metric", "train.early_stop.patience", "train.early_stop"}) {
      if (!job.sets(key)) continue;
      throw bad_input(job.origin_of(key), fmt::format("{} needs samples to validate on", key), remedy);
    }
    return;
  }
  if (!job.data.valid.slice)
    expect_two_classes(prepared, *prepared.dataset.valid, "data.valid", job.data.valid.files.empty());
  check_early_stop(job, prepared.dataset);
  if (job.train.early_stop.patience > 0 && !validates_its_start(job) &&
      job.train.eval_every >= prepared.batches().total_steps()) {
    job.warnings.push_back(fmt::format(
        "only the last of the {} is validated, so train.early_stop has no effect; lower train.eval_every",
        counted(prepared.batches().total_steps(), "step")));
  }
}

}  // namespace lockstep::run
