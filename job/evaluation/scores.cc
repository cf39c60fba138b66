#include "job/evaluation/scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>

#include "base/numeric/elementary.h"
#include "data/samples.h"

namespace lockstep::evaluation {
namespace {

double log_sum_exp(std::span<const float> scores) {
  const double largest = std::ranges::max(scores);
  double sum = 0;
  for (const float score : scores) sum += numeric::exp(score - largest);
  return largest + numeric::log(sum);
}

// Classes such as 0 to 4 are grades of relevance.
std::vector<float> grades_of(const std::vector<LabelClass>& classes) {
  std::vector<float> grades(classes.size());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const std::string& name = classes[i].name;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), grades[i]);
    if (error != std::errc() || end != name.data() + name.size() || !std::isfinite(grades[i])) return {};
  }
  return grades;
}

Metrics metrics_of(const LearningTask& task, TaskSums& sums) {
  Metrics metrics{sums.samples, sums.loss / sums.weight, sums.baseline_loss / sums.weight};
  metrics.unseen_labels = sums.unseen_labels;
  if (task.kind == TaskKind::kNextItem) {
    const auto samples = static_cast<double>(sums.samples);
    metrics.hit_rate_at_10 = sums.correct / samples;
    metrics.groups.ndcg_at_10 = sums.discounted_gain / samples;
    metrics.mrr = sums.reciprocal_ranks / samples;
    return metrics;
  }
  if (task.kind == TaskKind::kNextToken) return metrics;
  if (sums.has_order) {
    metrics.auc = area_under_curve(sums.ranked);
    metrics.groups = measure_groups(sums.grouped, task.kind == TaskKind::kBinary);
  }
  if (sums.positives > 0) metrics.calibration = sums.predicted_positives / sums.positives;
  if (task.kind == TaskKind::kRegression) {
    metrics.rmse = std::sqrt(metrics.loss);
  } else {
    metrics.accuracy = sums.correct / sums.weight;
  }
  return metrics;
}

// For the metrics that need all the samples in order.
void keep(const RankedSample& sample, bool for_auc, const std::uint64_t* group, TaskSums& sums) {
  sums.has_order = sums.has_order && !std::isnan(sample.score);
  if (for_auc) sums.ranked.push_back(sample);
  if (group != nullptr) sums.grouped.push_back({*group, sample});
}

}  // namespace

Prediction interpret(const LearningTask& task, std::span<const float> scores) {
  const double first = scores[0];
  if (task.kind == TaskKind::kRegression) return {task.mean + task.deviation * first};
  if (task.kind == TaskKind::kBinary) return {1 / (1 + numeric::exp(-first)), first > 0 ? 1U : 0U};
  const auto best = std::ranges::max_element(scores);
  return {numeric::exp(*best - log_sum_exp(scores)), static_cast<std::size_t>(best - scores.begin())};
}

void append_answers(const Schema& schema, std::span<const float> scores, std::vector<double>& answers) {
  for (const LearningTask& task : schema.tasks) {
    const std::span own = scores.first(task.scores());
    scores = scores.subspan(own.size());
    if (task.kind == TaskKind::kBinary || task.kind == TaskKind::kRegression) {
      answers.push_back(interpret(task, own).value);
      continue;
    }
    const double total = log_sum_exp(own);
    std::ranges::transform(own, std::back_inserter(answers),
                           [&](float score) { return numeric::exp(score - total); });
  }
}

std::vector<std::pair<std::string, double>> Metrics::by_name() const {
  const std::pair<const char*, std::optional<double>> all[] = {{"loss", loss},
                                                               {"auc", auc},
                                                               {"accuracy", accuracy},
                                                               {"rmse", rmse},
                                                               {"calibration", calibration},
                                                               {"group_auc", groups.auc},
                                                               {"ndcg", groups.ndcg},
                                                               {"hit_rate_at_10", hit_rate_at_10},
                                                               {"ndcg_at_10", groups.ndcg_at_10},
                                                               {"mrr", mrr},
                                                               {"baseline_loss", baseline_loss}};
  std::vector<std::pair<std::string, double>> present;
  for (const auto& [name, value] : all) {
    if (value) present.emplace_back(name, *value);
  }
  for (const Metrics& metrics : tasks) {
    for (const auto& [name, value] : metrics.by_name())
      present.emplace_back(fmt::format("tasks.{}.{}", metrics.label, name), value);
  }
  return present;
}

void TaskSums::add(const TaskSums& later) {
  samples += later.samples;
  unseen_labels += later.unseen_labels;
  for (const auto part : {&TaskSums::weight, &TaskSums::loss, &TaskSums::baseline_loss, &TaskSums::correct,
                          &TaskSums::predicted_positives, &TaskSums::positives, &TaskSums::discounted_gain,
                          &TaskSums::reciprocal_ranks})
    this->*part += later.*part;
  has_order = has_order && later.has_order;
  ranked.insert(ranked.end(), later.ranked.begin(), later.ranked.end());
  grouped.insert(grouped.end(), later.grouped.begin(), later.grouped.end());
}

MetricsTally::MetricsTally(const Schema& schema, NegativeRates rates)
    : positions_(schema.format == InputKind::kText ? schema.context : 1),
      negative_weight_(1 / rates.measured),
      sums_(schema.tasks.size()) {
  for (const LearningTask& task : schema.tasks) {
    std::vector<double>& surprise = rules_.emplace_back(Rule{task, {}, grades_of(task.classes)}).surprise;
    // A class with no training sample counts as half of one, so that the guess is never infinitely wrong.
    for (const LabelClass& each : task.classes)
      surprise.push_back(std::max(static_cast<double>(each.count), 0.5));
    if (task.kind == TaskKind::kBinary) surprise.at(0) /= rates.trained;
    const double total = std::accumulate(surprise.begin(), surprise.end(), 0.0);
    for (double& count : surprise) count = numeric::log(total / count);
  }
}

BatchSums MetricsTally::measure(ConstMatrix scores, std::span<const float> labels,
                                std::span<const float> weights, std::span<const std::uint64_t> groups) const {
  BatchSums all(rules_.size());
  for (std::size_t task = 0, column = 0; task < rules_.size(); column += rules_[task++].task.scores()) {
    const Rule& rule = rules_[task];
    TaskSums& sums = all[task];
    const bool binary = rule.task.kind == TaskKind::kBinary;
    const bool by_group =
        !groups.empty() && (rule.task.kind != TaskKind::kMulticlass || !rule.grades.empty());
    const std::size_t width = rule.task.scores();
    sums.samples = scores.rows;
    for (std::size_t at = 0; at < scores.rows * positions_; ++at) {
      const std::size_t row = at / positions_;
      const float label = labels[at * rules_.size() + task];
      const double weight =
          (weights.empty() ? 1 : weights[row]) * (binary && label == 0 ? negative_weight_ : 1);
      sums.samples -= std::isnan(label) ? 1 : 0;
      if (weight == 0 || std::isnan(label) || (rule.task.kind == TaskKind::kNextByte && label == kNoLabel))
        continue;
      const std::span<const float> own(scores.row(row) + column + at % positions_ * width, width);
      rule.add(own, label, weight, sums);
      if (binary || by_group)
        keep(rule.ranked(own, label, weight), binary, by_group ? &groups[row] : nullptr, sums);
    }
  }
  // After the tasks' own comes one that only counts the rows.
  if (rules_.size() > 1) all.push_back({scores.rows});
  return all;
}

BatchSums MetricsTally::measure_tokens(std::span<const float> losses, std::span<const float> labels) const {
  TaskSums sums{losses.size()};
  sums.weight =
      static_cast<double>(std::ranges::count_if(labels, [](float label) { return label != kNoLabel; }));
  sums.loss = std::accumulate(losses.begin(), losses.end(), 0.0) * static_cast<double>(positions_);
  sums.baseline_loss = sums.weight * numeric::log(static_cast<double>(rules_[0].task.vocabulary));
  return {sums};
}

BatchSums MetricsTally::measure(std::span<const ItemRank> ranks, std::size_t items) {
  constexpr std::uint64_t kTopPlaces = 10;
  TaskSums sums{ranks.size()};
  for (const auto& [rank, loss] : ranks) {
    sums.weight += loss ? 1 : 0;
    sums.loss += loss.value_or(0);
    if (rank == 0) continue;
    sums.reciprocal_ranks += 1 / static_cast<double>(rank);
    if (rank > kTopPlaces) continue;
    ++sums.correct;
    sums.discounted_gain += std::numbers::ln2 / numeric::log(static_cast<double>(rank) + 1);
  }
  sums.baseline_loss = sums.weight > 0 ? sums.weight * numeric::log(static_cast<double>(items)) : 0;
  return {sums};
}

void MetricsTally::Rule::add(std::span<const float> scores, float label, double weight,
                             TaskSums& sums) const {
  const Prediction prediction = interpret(task, scores);
  sums.weight += weight;
  if (task.kind == TaskKind::kRegression) {
    const double truth = task.origin() + label;
    const auto squared_error = [&](double guess) { return (guess - truth) * (guess - truth); };
    sums.loss += weight * squared_error(prediction.value);
    sums.baseline_loss += weight * squared_error(task.mean);
    return;
  }
  const auto truth = static_cast<std::size_t>(label);
  sums.correct += prediction.likeliest == truth ? weight : 0;
  sums.baseline_loss += weight * surprise.at(truth);
  sums.unseen_labels += task.classes[truth].count == 0 ? 1 : 0;
  if (task.kind != TaskKind::kBinary) {
    sums.loss += weight * (log_sum_exp(scores) - scores[truth]);
    return;
  }
  const double against = truth == 1 ? -scores[0] : scores[0];
  sums.loss += weight * (std::max(against, 0.0) + numeric::log1p(numeric::exp(-std::abs(against))));
  sums.predicted_positives += weight * prediction.value;
  sums.positives += weight * label;
}

// Graded classes are ranked by the grade to expect.
RankedSample MetricsTally::Rule::ranked(std::span<const float> scores, float label, double weight) const {
  if (task.kind != TaskKind::kMulticlass)
    return {scores[0], static_cast<float>(task.origin() + label), static_cast<float>(weight)};
  const double total = log_sum_exp(scores);
  double expected = 0;
  for (std::size_t i = 0; i < scores.size(); ++i) expected += grades[i] * numeric::exp(scores[i] - total);
  return {static_cast<float>(expected), grades[static_cast<std::size_t>(label)], static_cast<float>(weight)};
}

void MetricsTally::add(const BatchSums& sums) {
  sums_.resize(std::max(sums_.size(), sums.size()));
  for (std::size_t task = 0; task < sums.size(); ++task) sums_[task].add(sums[task]);
}

Metrics MetricsTally::finish() {
  if (rules_.size() == 1) return metrics_of(rules_[0].task, sums_[0]);
  Metrics all{sums_.back().samples};
  for (std::size_t place = 0; place < rules_.size(); ++place) {
    const LearningTask& task = rules_[place].task;
    Metrics& own = all.tasks.emplace_back(metrics_of(task, sums_[place]));
    own.label = task.label;
    if (sums_[place].weight == 0) continue;
    const double share =
        task.weight / (task.kind == TaskKind::kRegression ? task.deviation * task.deviation : 1);
    all.loss += share * own.loss;
    all.baseline_loss += share * own.baseline_loss;
  }
  return all;
}

}  // namespace lockstep::evaluation
