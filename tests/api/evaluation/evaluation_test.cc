#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "api/evaluation/sampler.h"
#include "data/samples.h"
#include "job/evaluation/scores.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

Schema schema_of(TaskKind task, const std::vector<std::uint64_t>& class_counts) {
  Schema schema;
  schema.task().kind = task;
  for (const std::uint64_t count : class_counts) schema.task().classes.emplace_back().count = count;
  return schema;
}

evaluation::Metrics measure(const Schema& schema, std::vector<float> scores, const std::vector<float>& labels,
                            const std::vector<float>& weights = {},
                            const std::vector<std::uint64_t>& groups = {}) {
  evaluation::MetricsTally tally(schema);
  tally.add(tally.measure(packed_matrix(scores.data(), labels.size(), scores.size() / labels.size()), labels,
                          weights, groups));
  return tally.finish();
}

TEST(Scores, TextIsMeasuredOverItsBytesAndNotItsPadding) {
  Schema schema = schema_of(TaskKind::kNextByte, {3, 1});
  schema.format = InputKind::kText;
  schema.context = 2;
  std::vector<float> scores{0, 0, std::log(3.0F), 0, 0, std::log(7.0F), 100, 0};
  evaluation::MetricsTally tally(schema);
  tally.add(tally.measure(packed_matrix(scores.data(), 2, 4), std::vector<float>{0, 1, 1, kNoLabel}));
  const evaluation::Metrics metrics = tally.finish();
  EXPECT_EQ(metrics.samples, 2U);
  EXPECT_NEAR(metrics.loss, std::log(2 * 4 * 8.0 / 7) / 3, 1e-6);
  EXPECT_NEAR(metrics.baseline_loss, std::log(4.0 / 3 * 4 * 4) / 3, 1e-9);
  EXPECT_EQ(metrics.accuracy, 2.0 / 3);
}

TEST(Generation, BytesAreDrawnByTemperatureFromTheTopK) {
  const std::vector<float> scores{0, std::log(4.0F), std::log(2.0F), -1e30F};
  const auto expect_shares = [&](const evaluation::Sampling& sampling, const std::vector<double>& weights) {
    constexpr int kDraws = 5000;
    std::vector<double> counts(scores.size());
    for (int draw = 0; draw < kDraws; ++draw) ++counts.at(evaluation::draw_token(scores, sampling, draw));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::size_t byte = 0; byte < counts.size(); ++byte)
      EXPECT_NEAR(counts[byte] / kDraws, weights[byte] / total, weights[byte] > 0 ? 0.025 : 0) << byte;
  };
  expect_shares({.temperature = 1}, {1, 4, 2, 0});
  expect_shares({.temperature = 0.5}, {1, 16, 4, 0});
  expect_shares({.temperature = 1, .top_k = 2}, {0, 4, 2, 0});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 1e-320}, {0, 1, 0, 0});
  EXPECT_THROW(evaluation::draw_token(std::vector<float>{0, NAN}, {}, 0), Error);
}

TEST(Generation, AnyBytesAreSafeOnATerminalHoweverTheyArrive) {
  const std::string bytes = "a\t\u00e9\U0001F600\r\n\x1b[2J\r\x7f\xc2\x9b\xff\xe2\x82z\xed\xa0\x80\xe2\x82";
  const std::string shown =
      "a\t\u00e9\U0001F600\r\n"
      R"(\x1b[2J\x0d\x7f\xc2\x9b\xff\xe2\x82z\xed\xa0\x80\xe2\x82)";
  for (const std::size_t piece : {1, 2, 100}) {
    evaluation::TerminalText terminal;
    std::string text;
    for (std::size_t at = 0; at < bytes.size(); at += piece) text += terminal.add(bytes.substr(at, piece));
    EXPECT_EQ(text + terminal.finish(), shown);
  }
}

double share_of_ordered_pairs(const std::vector<float>& scores, const std::vector<float>& labels) {
  double ordered = 0;
  double pairs = 0;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    for (std::size_t j = 0; j < scores.size(); ++j) {
      if (labels[i] <= labels[j]) continue;
      pairs += 1;
      ordered += scores[i] == scores[j] ? 0.5 : static_cast<double>(scores[i] > scores[j]);
    }
  }
  return ordered / pairs;
}

TEST(Metrics, AucEqualsThePairCountWithTies) {
  for (const unsigned levels : {1U, 2U, 7U, 100'000U}) {
    std::mt19937 random(levels);
    std::vector<float> scores;
    std::vector<float> labels;
    for (int row = 0; row < 300; ++row) {
      // Large scores, whose probabilities would all round to 1.
      scores.push_back(static_cast<float>(50 + random() % levels));
      labels.push_back(random() % 3 == 0 ? 1 : 0);
    }
    EXPECT_DOUBLE_EQ(measure(schema_of(TaskKind::kBinary, {2, 1}), scores, labels).auc.value_or(-1),
                     share_of_ordered_pairs(scores, labels));
  }
}

TEST(Metrics, ThereIsNoAucForOneClassOrANan) {
  const Schema schema = schema_of(TaskKind::kBinary, {1, 1});
  EXPECT_FALSE(measure(schema, {1, 2}, {1, 1}).auc);
  EXPECT_FALSE(measure(schema, {1, NAN}, {0, 1}).auc);
}

TEST(Metrics, BinaryLossIsExactForHugeScores) {
  const evaluation::Metrics metrics =
      measure(schema_of(TaskKind::kBinary, {3, 1}), {0, 1000, 1000, -2}, {0, 1, 0, 0});
  EXPECT_DOUBLE_EQ(metrics.loss, (std::log(2) + 1000 + std::log(1 + std::exp(-2))) / 4);
  EXPECT_DOUBLE_EQ(metrics.baseline_loss, -(3 * std::log(0.75) + std::log(0.25)) / 4);
  EXPECT_EQ(metrics.accuracy, 0.75);
}

TEST(Metrics, AWeightCountsAsThatManyRows) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::vector<float> scores;
  std::vector<float> labels;
  std::vector<float> weights;
  std::vector<float> many_scores;
  std::vector<float> many_labels;
  std::vector<std::uint64_t> groups;
  std::vector<std::uint64_t> many_groups;
  for (int row = 0; row < 200; ++row) {
    const std::size_t weight = random() % 4;
    weights.push_back(static_cast<float>(weight));
    many_scores.insert(many_scores.end(), weight, scores.emplace_back(static_cast<float>(random() % 9) - 4));
    many_labels.insert(many_labels.end(), weight, labels.emplace_back(static_cast<float>(random() % 2)));
    many_groups.insert(many_groups.end(), weight, groups.emplace_back(random() % 30));
  }
  const Schema schema = schema_of(TaskKind::kBinary, {3, 1});
  const auto weighted = measure(schema, scores, labels, weights, groups).by_name();
  const auto repeated = measure(schema, many_scores, many_labels, {}, many_groups).by_name();
  ASSERT_EQ(weighted.size(), 8U);
  for (std::size_t i = 0; i < weighted.size(); ++i) {
    if (weighted[i].first.starts_with("ndcg")) continue;
    EXPECT_NEAR(weighted[i].second, repeated.at(i).second, 1e-12) << weighted[i].first;
  }
}

TEST(Metrics, GroupsAreRankedApart) {
  // Group 7 is in order, group 8 has its positive last, and group 9 has none.
  const evaluation::Metrics metrics = measure(schema_of(TaskKind::kBinary, {1, 1}), {9, 1, 2, 8, 3, 5},
                                              {1, 1, 0, 0, 0, 0}, {}, {7, 8, 8, 7, 8, 9});
  EXPECT_EQ(metrics.groups.auc, 2.0 / 5);
  EXPECT_EQ(metrics.groups.ndcg, (1 + 0.5) / 2);
  EXPECT_FALSE(measure(schema_of(TaskKind::kBinary, {1, 1}), {1, 2}, {0, 1}).groups.ndcg);
}

TEST(Metrics, NdcgSharesTiedPlacesAndHasATopTen) {
  const auto groups_of = [](const std::vector<float>& scores, const std::vector<float>& gains) {
    return measure(schema_of(TaskKind::kRegression, {}), scores, gains, {},
                   std::vector<std::uint64_t>(gains.size()))
        .groups;
  };
  const double ideal = 10 + 5 / std::log2(3) + 1.0 / 2;
  EXPECT_NEAR(groups_of({1, 0, 0, 0, 1}, {10, 0, 0, 1, 5}).ndcg.value_or(0),
              (7.5 * (1 + 1 / std::log2(3)) + (0.5 + 1 / std::log2(5) + 1 / std::log2(6)) / 3) / ideal,
              1e-12);
  const evaluation::GroupMetrics last =
      groups_of({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_DOUBLE_EQ(last.ndcg.value_or(0), 1 / std::log2(12));
  EXPECT_EQ(last.ndcg_at_10, 0);
  EXPECT_FALSE(groups_of({1, 2}, {-1, 3}).ndcg);

  // The likeliest grade of the first is the lower, but the one to expect is the higher.
  Schema graded = schema_of(TaskKind::kMulticlass, {});
  graded.task().classes = {{"0", 1}, {"1", 1}, {"4", 1}};
  EXPECT_EQ(measure(graded, {0.1F, -9, 0, -9, 9, -9}, {2, 1}, {}, {5, 5}).groups.ndcg, 1);
}

TEST(Metrics, MulticlassLossIsCrossEntropy) {
  const evaluation::Metrics metrics =
      measure(schema_of(TaskKind::kMulticlass, {2, 1, 1}), {1, 2, 3, 900, 0, 0}, {2, 1});
  EXPECT_NEAR(metrics.loss, (std::log(std::exp(1) + std::exp(2) + std::exp(3)) - 3 + 900) / 2, 1e-12);
  EXPECT_DOUBLE_EQ(metrics.baseline_loss, std::log(4));
  EXPECT_EQ(metrics.accuracy, 0.5);
  EXPECT_FALSE(metrics.auc);
}

TEST(Metrics, RegressionIsInTheLabelsUnit) {
  Schema schema = schema_of(TaskKind::kRegression, {});
  schema.task().mean = 100;
  schema.task().deviation = 10;
  const evaluation::Metrics metrics = measure(schema, {1, -1}, {111, 97});
  EXPECT_EQ(metrics.loss, 25);
  EXPECT_EQ(metrics.rmse, 5);
  EXPECT_EQ(metrics.baseline_loss, 65);
  EXPECT_FALSE(metrics.accuracy);
}

}  // namespace
}  // namespace lockstep
