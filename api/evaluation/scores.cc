#include "api/evaluation/scores.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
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

}  // namespace

Prediction interpret(const Schema& schema, std::span<const float> scores) {
  const double first = scores[0];
  if (schema.task == TaskKind::kRegression) return {schema.label_mean + schema.label_deviation * first};
  if (schema.task == TaskKind::kBinary) return {1 / (1 + numeric::exp(-first)), first > 0 ? 1U : 0U};
  const auto best = std::ranges::max_element(scores);
  return {numeric::exp(*best - log_sum_exp(scores)), static_cast<std::size_t>(best - scores.begin())};
}

void append_answers(const Schema& schema, std::span<const float> scores, std::vector<double>& answers) {
  if (schema.task == TaskKind::kBinary || schema.task == TaskKind::kRegression)
    return answers.push_back(interpret(schema, scores).value);
  const double total = log_sum_exp(scores);
  std::ranges::transform(scores, std::back_inserter(answers),
                         [&](float score) { return numeric::exp(score - total); });
}

std::vector<std::pair<std::string, double>> Metrics::by_name() const {
  const std::pair<const char*, std::optional<double>> all[] = {{"loss", loss},
                                                               {"auc", auc},
                                                               {"accuracy", accuracy},
                                                               {"rmse", rmse},
                                                               {"calibration", calibration},
                                                               {"group_auc", groups.auc},
                                                               {"ndcg", groups.ndcg},
                                                               {"ndcg_at_10", groups.ndcg_at_10},
                                                               {"baseline_loss", baseline_loss}};
  std::vector<std::pair<std::string, double>> present;
  for (const auto& [name, value] : all) {
    if (value) present.emplace_back(name, *value);
  }
  return present;
}

MetricsTally::MetricsTally(Schema schema, NegativeRates rates)
    : schema_(std::move(schema)), negative_weight_(1 / rates.measured), grades_(grades_of(schema_.classes)) {
  // A class with no training sample counts as half of one, so that the guess is never infinitely wrong.
  for (const LabelClass& each : schema_.classes)
    surprise_.push_back(std::max(static_cast<double>(each.count), 0.5));
  if (schema_.task == TaskKind::kBinary) surprise_.at(0) /= rates.trained;
  const double total = std::accumulate(surprise_.begin(), surprise_.end(), 0.0);
  for (double& count : surprise_) count = numeric::log(total / count);
}

void MetricsTally::add(ConstMatrix scores, std::span<const float> labels, std::span<const float> weights,
                       std::span<const std::uint64_t> groups) {
  const bool binary = schema_.task == TaskKind::kBinary;
  const bool by_group = !groups.empty() && (schema_.task != TaskKind::kMulticlass || !grades_.empty());
  const std::size_t positions = schema_.task == TaskKind::kNextByte ? schema_.context : 1;
  const std::size_t width = scores.width / positions;
  for (std::size_t at = 0; at < scores.rows * positions; ++at) {
    const std::size_t row = at / positions;
    const double weight =
        (weights.empty() ? 1 : weights[row]) * (binary && labels[at] == 0 ? negative_weight_ : 1);
    if (weight == 0 || (positions > 1 && labels[at] == kNoLabel)) continue;
    const std::span<const float> own(scores.row(row) + at % positions * width, width);
    add_one(own, labels[at], weight);
    if (!binary && !by_group) continue;
    const RankedSample sample = ranked(own, labels[at], weight);
    has_order_ = has_order_ && !std::isnan(sample.score);
    if (binary) ranked_.push_back(sample);
    if (by_group) grouped_.push_back({groups[row], sample});
  }
  sums_.samples += scores.rows;
}

void MetricsTally::add_one(std::span<const float> scores, float label, double weight) {
  const Prediction prediction = interpret(schema_, scores);
  weight_ += weight;
  if (schema_.task == TaskKind::kRegression) {
    const double truth = schema_.label_origin() + label;
    const auto squared_error = [&](double guess) { return (guess - truth) * (guess - truth); };
    sums_.loss += weight * squared_error(prediction.value);
    sums_.baseline_loss += weight * squared_error(schema_.label_mean);
    return;
  }
  const auto truth = static_cast<std::size_t>(label);
  correct_ += prediction.likeliest == truth ? weight : 0;
  sums_.baseline_loss += weight * surprise_.at(truth);
  sums_.unseen_labels += schema_.classes[truth].count == 0 ? 1 : 0;
  if (schema_.task != TaskKind::kBinary) {
    sums_.loss += weight * (log_sum_exp(scores) - scores[truth]);
    return;
  }
  const double against = truth == 1 ? -scores[0] : scores[0];
  sums_.loss += weight * (std::max(against, 0.0) + numeric::log1p(numeric::exp(-std::abs(against))));
  predicted_positives_ += weight * prediction.value;
  positives_ += weight * label;
}

// Graded classes are ranked by the grade to expect.
RankedSample MetricsTally::ranked(std::span<const float> scores, float label, double weight) const {
  if (schema_.task != TaskKind::kMulticlass)
    return {scores[0], static_cast<float>(schema_.label_origin() + label), static_cast<float>(weight)};
  const double total = log_sum_exp(scores);
  double expected = 0;
  for (std::size_t i = 0; i < scores.size(); ++i) expected += grades_[i] * numeric::exp(scores[i] - total);
  return {static_cast<float>(expected), grades_[static_cast<std::size_t>(label)], static_cast<float>(weight)};
}

Metrics MetricsTally::finish() {
  Metrics metrics{sums_.samples, sums_.loss / weight_, sums_.baseline_loss / weight_};
  metrics.unseen_labels = sums_.unseen_labels;
  if (has_order_) {
    metrics.auc = area_under_curve(ranked_);
    metrics.groups = measure_groups(grouped_, schema_.task == TaskKind::kBinary);
  }
  if (positives_ > 0) metrics.calibration = predicted_positives_ / positives_;
  if (schema_.task == TaskKind::kRegression) {
    metrics.rmse = std::sqrt(metrics.loss);
  } else {
    metrics.accuracy = correct_ / weight_;
  }
  return metrics;
}

}  // namespace lockstep::evaluation
