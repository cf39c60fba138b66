#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/schema.h"
#include "job/evaluation/ranking.h"
#include "ops/kernels/matrix.h"

namespace lockstep::evaluation {

// What a model's scores for one sample mean.
struct Prediction {
  double value = 0;  // The probability of a positive, or of the likeliest class; for regression, the label.
  std::size_t likeliest = 0;
};

Prediction interpret(const LearningTask& task, std::span<const float> scores);
// Adds a number for each score of each task: the prediction's value or, if each class has a score, its
// probability.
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

  // Of the next item, among all that the user has not had.
  std::optional<double> hit_rate_at_10;
  std::optional<double> mrr;
  // With several tasks. The two losses are then the weighted sums of theirs, with labels standardised.
  std::vector<Metrics> tasks;
  std::string label;  // Of one of those.

  // Those that there are, from the loss to the baseline's, and then each task's as "tasks.NAME.METRIC".
  std::vector<std::pair<std::string, double>> by_name() const;
};

// The shares of their negatives that a model's training data has kept, and that the measured data has.
struct NegativeRates {
  double trained = 1;
  double measured = 1;
};

// What some samples add to one task's metrics.
struct TaskSums {
  std::uint64_t samples = 0;
  std::uint64_t unseen_labels = 0;
  double weight = 0;
  double loss = 0;
  double baseline_loss = 0;
  double correct = 0;  // For the next item, those in the first ten.
  double predicted_positives = 0;
  double positives = 0;
  double discounted_gain = 0;
  double reciprocal_ranks = 0;
  bool has_order = true;  // A NaN has no place in one.
  std::vector<RankedSample> ranked;
  std::vector<GroupedSample> grouped;

  void add(const TaskSums& later);

  static auto fields(auto& self) {
    return std::tie(self.samples, self.unseen_labels, self.weight, self.loss, self.baseline_loss,
                    self.correct, self.predicted_positives, self.positives, self.discounted_gain,
                    self.reciprocal_ranks, self.has_order, self.ranked, self.grouped);
  }
};

using BatchSums = std::vector<TaskSums>;  // By task.

// Where a model puts one sample's next item.
struct ItemRank {
  std::uint64_t rank = 0;      // From 1, below all that tie with it. 0 if it could not be recommended.
  std::optional<double> loss;  // None if the item has no row.
};

// Exact metrics over all the samples added: nothing is binned or sampled. For text, they are means over
// bytes or tokens. Their bits depend on how the samples are cut into batches, but not on who measures which.
class MetricsTally {
 public:
  explicit MetricsTally(const Schema& schema, NegativeRates rates = {});

  // These two are safe from any thread. Labels, weights and groups are as in a Batch.
  BatchSums measure(ConstMatrix scores, std::span<const float> labels, std::span<const float> weights = {},
                    std::span<const std::uint64_t> groups = {}) const;
  // For tokens, from each sample's loss as ModelGraph::token_loss has it.
  BatchSums measure_tokens(std::span<const float> losses, std::span<const float> labels) const;
  static BatchSums measure(std::span<const ItemRank> ranks, std::size_t items);

  // In the order of the batches.
  void add(const BatchSums& sums);
  Metrics finish();

 private:
  // What measuring one task needs.
  struct Rule {
    LearningTask task;
    std::vector<double> surprise;  // By class: the loss of the constant guess.
    std::vector<float> grades;     // By class, if all are named by numbers.

    void add(std::span<const float> scores, float label, double weight, TaskSums& sums) const;
    RankedSample ranked(std::span<const float> scores, float label, double weight) const;
  };

  std::vector<Rule> rules_;
  std::size_t positions_;
  double negative_weight_;
  BatchSums sums_;
};

}  // namespace lockstep::evaluation
