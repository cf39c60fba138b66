#include <algorithm>
#include <future>
#include <map>

#include "data/sampling/sample_order.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

TEST(SampleOrder, VisitsEachSampleOnceHoweverItIsSliced) {
  for (const std::uint64_t samples : {1, 2, 3, 255, 257, 1024, 5000, 1048577, 2100000}) {
    const data::sampling::SampleOrder order{samples, 7};
    const std::vector<std::uint64_t> epoch = order.at(3, 0, samples);
    std::vector<char> seen(samples);
    for (const std::uint64_t sample : epoch) seen.at(sample) = 1;
    EXPECT_EQ(std::ranges::count(seen, 1), samples);
    const std::vector<std::uint64_t> slice = order.at(3, samples / 4, samples / 3);
    EXPECT_TRUE(std::equal(slice.begin(), slice.end(), &epoch[samples / 4]));
  }
}

TEST(SampleOrder, DependsOnTheSeedAndTheEpoch) {
  const auto start = [](std::uint64_t seed, std::uint64_t epoch) {
    return data::sampling::SampleOrder{1000, seed}.at(epoch, 0, 10);
  };
  EXPECT_EQ(start(1, 1), start(1, 1));
  EXPECT_NE(start(1, 1), start(1, 2));
  EXPECT_NE(start(1, 1), start(2, 1));
  EXPECT_THAT((data::sampling::SampleOrder{1000, 1, false}.at(4, 998, 2)), ::testing::ElementsAre(998, 999));
}

TEST(SampleOrder, EveryBatchDrawsFromAllOverTheData) {
  for (const std::uint64_t samples : {1000000ULL, 40000000000ULL}) {
    for (const std::uint64_t first : {std::uint64_t{0}, samples - 4000}) {
      std::vector<int> tenths(10);
      for (const std::uint64_t sample : data::sampling::SampleOrder{samples, 1}.at(0, first, 4000))
        ++tenths[sample * 10 / samples];
      for (const int count : tenths) EXPECT_NEAR(count, 400, samples == 1000000 ? 70 : 150);
    }
  }
}

TEST(SampleOrder, ShufflesAFewSamplesEvenly) {
  std::map<std::vector<std::uint64_t>, int> orders;
  for (std::uint64_t epoch = 0; epoch < 12000; ++epoch)
    ++orders[data::sampling::SampleOrder{4, 1}.at(epoch, 0, 4)];
  EXPECT_EQ(orders.size(), 24);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 500, 90);
}

}  // namespace
}  // namespace lockstep::testing
