#include <algorithm>
#include <filesystem>
#include <future>
#include <map>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

using Clicks = DataTest;

TEST_F(Clicks, HaveTheirShapeAndSomethingToLearn) {
  const Dataset data = data::loading::load_dataset(
      {.holdout = 0.5, .synthetic = Synthetic::kClicks, .samples = 20000, .seed = 3});
  ASSERT_EQ(data.schema.number_features(), 13);
  ASSERT_EQ(data.schema.categories.size(), 26);
  EXPECT_EQ(data.columns[14].distinct, 9);
  EXPECT_GT(data.columns[19].distinct, 4000);

  // Adding up each id's excess of clicks in training ranks the held-out samples.
  const Batch train = read_all(*data.train);
  const double rate = static_cast<double>(data.schema.task().classes[1].count) / 10000;
  EXPECT_NEAR(rate, 0.25, 0.15);
  std::map<std::uint64_t, std::pair<double, double>> excess;
  for (std::size_t cell = 0; cell < train.ids.size(); ++cell) {
    auto& [clicks, seen] = excess[train.ids[cell]];
    clicks += train.labels[cell / 26] - rate;
    ++seen;
  }
  const Batch test = read_all(*data.test);
  std::vector<std::pair<double, float>> ranked(test.size);
  for (std::size_t cell = 0; cell < test.ids.size(); ++cell) {
    const auto [clicks, seen] = excess[test.ids[cell]];
    ranked[cell / 26] = {ranked[cell / 26].first + clicks / (seen + 50), test.labels[cell / 26]};
  }
  std::ranges::sort(ranked);
  std::vector<float> clicks_by_half(2);
  for (std::size_t rank = 0; rank < ranked.size(); ++rank) clicks_by_half[rank / 5000] += ranked[rank].second;
  EXPECT_GT(clicks_by_half[1], 1.5 * clicks_by_half[0]);
}

TEST_F(Clicks, DependOnTheSeed) {
  const auto digest = [](std::uint64_t seed) {
    return data::loading::load_dataset({.synthetic = Synthetic::kClicks, .samples = 100, .seed = seed})
        .train_digest;
  };
  const Hash128 first = digest(1);
  fs::remove_all(scratch_.path("cache"));
  EXPECT_EQ(digest(1), first);
  EXPECT_NE(digest(2), first);
}

}  // namespace
}  // namespace lockstep::testing
