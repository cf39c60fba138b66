#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "api/evaluation/ranking.h"
#include "data/schema.h"
#include "ops/kernels/matrix.h"

namespace lockstep::evaluation {

// What a model's scores for one sample mean.
struct Prediction {
  double value = 0;  // The probability of a positive, or of the likeliest class; for regression, the label.
  std::size_t likeliest = 0;
};

Prediction interpret(const Schema& schema, std::span<const float> scores);
// Adds a number for each score: the prediction's value or, if each class has a score, its probability.
void append_answers(const Schema& schema, std::span<const float> scores, std::vector<double>& answers);

struct Metrics {
  std::uint64_t samples = 0;
  double loss = 0;            // Cross-entropy, or squared error.
  double baseline_loss = 0;   // Of always guessing the training labels' shares, or their mean.
  std::optional<double> auc;  // For binary labels of which there are both kinds.
  std::optional<double> accuracy;
  std::optional<double> rmse;
  std::optional<double> calibration;  // The positives predicted, over those that there are.
  GroupMetrics groups;
  std::optional<std::vector<std::pair<std::string, double>>> unseen;  // See api/evaluation/unseen_ids.h.
  std::uint64_t unseen_labels = 0;  // Of a class that training never saw, which only text can have.

  // Those that there are, from the loss to the baseline's.
  std::vector<std::pair<std::string, double>> by_name() const;
};

// The shares of their negatives that a model's training data has kept, and that the measured data has.
struct NegativeRates {
  double trained = 1;
  double measured = 1;
};

// Exact metrics over all the samples added: nothing is binned or sampled. For text, they are means over
// bytes.
class MetricsTally {
 public:
  explicit MetricsTally(Schema schema, NegativeRates rates = {});

  // Weights and groups are as in a Batch.
  void add(ConstMatrix scores, std::span<const float> labels, std::span<const float> weights = {},
           std::span<const std::uint64_t> groups = {});
  Metrics finish();

 private:
  void add_one(std::span<const float> scores, float label, double weight);
  RankedSample ranked(std::span<const float> scores, float label, double weight) const;

  Schema schema_;
  double negative_weight_;
  std::vector<double> surprise_;  // By class: the loss of the constant guess.
  std::vector<float> grades_;     // By class, if all are named by numbers.
  Metrics sums_;
  double weight_ = 0;
  double correct_ = 0;
  double predicted_positives_ = 0;
  double positives_ = 0;
  bool has_order_ = true;  // A NaN has no place in one.
  std::vector<RankedSample> ranked_;
  std::vector<GroupedSample> grouped_;
};

}  // namespace lockstep::evaluation
