// Samples once they are parsed: the cache, holdouts, the order of an epoch, and synthetic clicks.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <map>
#include <set>

#include "data/schema/distinct.h"
#include "data/sampling/sample_order.h"
#include "devices/thread_pool.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

using Cache = DataTest;
using Holdout = DataTest;
using Clicks = DataTest;

// The label is the row's number.
std::string numbered(int rows, std::size_t padding = 0) {
  return "x,c,label\n" + lines(rows, [&](int row) {
           return fmt::format("{},c{},{}{}", 1.0 / (row + 3), row % 9, row, std::string(padding, ' '));
         });
}

bool is_parsed(const DataSpec& spec) {
  bool parsed = false;
  load_dataset(spec, [&](const std::string&, double) { parsed = true; });
  return parsed;
}

TEST_F(Cache, IsKeyedByContentAndSettings) {
  DataSpec spec = with_file(numbered(50));
  EXPECT_TRUE(is_parsed(spec));
  EXPECT_FALSE(is_parsed(spec));
  spec.train = {scratch_.write("moved.csv", numbered(50))};
  spec.seed = 5;
  EXPECT_FALSE(is_parsed(spec));
  scratch_.write("moved.csv", numbered(51));
  EXPECT_TRUE(is_parsed(spec));
  spec.ignore = {"c"};
  EXPECT_TRUE(is_parsed(spec));
}

TEST_F(Cache, RebuildsWhatIsDamaged) {
  const DataSpec spec = with_file(numbered(50));
  const Dataset first = load_dataset(spec);
  const std::string locator = first.train->locator();
  const std::vector<float> numbers = to_vector(read_all(*first.train).numbers);
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(scratch_.path("cache")))
    names.push_back("cache" / entry.path().filename());
  ASSERT_EQ(names.size(), 2);
  for (const std::string& name : names) {
    std::string flipped = scratch_.read(name);
    flipped[flipped.size() / 2] ^= 1;
    for (const std::string& damaged : {flipped, flipped.substr(0, 100), std::string()}) {
      scratch_.write(name, damaged);
      EXPECT_TRUE(is_parsed(spec));
      EXPECT_EQ(to_vector(read_all(*open_samples(locator)).numbers), numbers);
    }
  }
  fs::resize_file(locator, 100);
  EXPECT_THAT(error_of([&] { open_samples(locator); }), HasSubstr("damaged"));
}

TEST_F(Cache, KeepsNothingOfAStoppedRead) {
  const DataSpec spec = with_file(numbered(50));
  const auto stop = [](const std::string&, double) { throw failure("stop"); };
  EXPECT_EQ(error_of([&] { load_dataset(spec, stop); }), "error: stop");
  EXPECT_TRUE(fs::is_empty(scratch_.path("cache")));
}

TEST_F(Cache, FallsBackThroughTheUsualFolders) {
  const DataSpec spec = with_file(numbered(50));
  const auto expect_cache_in = [&](const std::string& folder) {
    EXPECT_THAT(load_dataset(spec).train->locator(), ::testing::StartsWith(scratch_.path(folder)));
  };
  std::map<std::string, std::optional<std::string>> saved;
  for (const char* name : {"XDG_CACHE_HOME", "HOME", "TMPDIR"}) {
    const char* value = std::getenv(name);
    saved[name] = value == nullptr ? std::nullopt : std::optional<std::string>(value);
    fs::create_directory(scratch_.path(name));
    setenv(name, scratch_.path(name).c_str(), 1);
  }
  expect_cache_in("cache/");
  unsetenv("LOCKSTEP_CACHE_DIR");
  expect_cache_in("XDG_CACHE_HOME/lockstep/");
  unsetenv("XDG_CACHE_HOME");
  expect_cache_in("HOME/.cache/lockstep/");
  setenv("HOME", spec.train[0].c_str(), 1);
  expect_cache_in("TMPDIR/lockstep-cache-");
  for (const auto& [name, value] : saved)
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

TEST_F(Cache, ThreadsChunksAndOtherJobsChangeNoBit) {
  const Hash128 expected = load(numbered(20000)).train_digest;
  const DataSpec spec = with_file(numbered(20000, 300));
  std::vector<std::future<Hash128>> jobs;
  for (const std::size_t threads : {1, 2, 5}) {
    jobs.push_back(std::async(std::launch::async, [&spec, threads] {
      Hash128 digest;
      ThreadPool(threads).run([&] { digest = load_dataset(spec).train_digest; });
      return digest;
    }));
  }
  for (auto& job : jobs) EXPECT_EQ(job.get(), expected);
}

TEST_F(Holdout, TakesEachRowOnceFromTheTailOrAtRandom) {
  const auto held_out = [&](Split split, std::uint64_t seed) {
    const Dataset data = load(numbered(1000), {.holdout = 0.2, .split = split, .seed = seed});
    const std::vector<float> test = to_vector(read_all(*data.test).labels);
    const std::vector<float> train = to_vector(read_all(*data.train).labels);
    std::set<float> rows(test.begin(), test.end());
    rows.insert(train.begin(), train.end());
    EXPECT_EQ(test.size(), 200);
    EXPECT_EQ(train.size(), 800);
    EXPECT_EQ(rows.size(), 1000);
    return test;
  };
  EXPECT_EQ(held_out(Split::kTail, 0).front(), 800);
  EXPECT_NEAR(held_out(Split::kRandom, 0)[100], 500, 100);
  EXPECT_NE(held_out(Split::kRandom, 0), held_out(Split::kRandom, 1));
}

TEST(SampleOrder, VisitsEachSampleOnceHoweverItIsSliced) {
  for (const std::uint64_t samples : {1, 2, 3, 255, 257, 1024, 5000, 1048577, 2100000}) {
    const SampleOrder order{samples, 7};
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
    return SampleOrder{1000, seed}.at(epoch, 0, 10);
  };
  EXPECT_EQ(start(1, 1), start(1, 1));
  EXPECT_NE(start(1, 1), start(1, 2));
  EXPECT_NE(start(1, 1), start(2, 1));
  EXPECT_THAT((SampleOrder{1000, 1, false}.at(4, 998, 2)), ::testing::ElementsAre(998, 999));
}

TEST(SampleOrder, EveryBatchDrawsFromAllOverTheData) {
  for (const std::uint64_t samples : {1000000ULL, 40000000000ULL}) {
    for (const std::uint64_t first : {std::uint64_t{0}, samples - 4000}) {
      std::vector<int> tenths(10);
      for (const std::uint64_t sample : SampleOrder{samples, 1}.at(0, first, 4000))
        ++tenths[sample * 10 / samples];
      for (const int count : tenths) EXPECT_NEAR(count, 400, samples == 1000000 ? 70 : 150);
    }
  }
}

TEST(SampleOrder, ShufflesAFewSamplesEvenly) {
  std::map<std::vector<std::uint64_t>, int> orders;
  for (std::uint64_t epoch = 0; epoch < 12000; ++epoch) ++orders[SampleOrder{4, 1}.at(epoch, 0, 4)];
  EXPECT_EQ(orders.size(), 24);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 500, 90);
}

TEST(DistinctCounter, IsExactForFewAndCloseForManyInAnyGrouping) {
  for (const std::uint64_t count : {8000, 300000}) {
    data::DistinctCounter whole;
    std::vector<data::DistinctCounter> parts(2);
    for (std::uint64_t index = 0; index < 2 * count; ++index) {
      whole.add(scatter(index % count));
      parts[index < count / 7 ? 0 : 1].add(scatter(index / 2));
    }
    parts[0].merge(parts[1]);
    EXPECT_EQ(parts[0].count(), whole.count());
    EXPECT_NEAR(whole.count(), count, count == 8000 ? 0 : 15000);
  }
}

TEST_F(Clicks, HaveTheirShapeAndSomethingToLearn) {
  const Dataset data =
      load_dataset({.holdout = 0.5, .synthetic = Synthetic::kClicks, .samples = 20000, .seed = 3});
  ASSERT_EQ(data.schema.number_features(), 13);
  ASSERT_EQ(data.schema.categories.size(), 26);
  EXPECT_EQ(data.columns[14].distinct, 9);
  EXPECT_GT(data.columns[19].distinct, 4000);

  // Adding up each id's excess of clicks in training ranks the held-out samples.
  const Batch train = read_all(*data.train);
  const double rate = static_cast<double>(data.schema.classes[1].count) / 10000;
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
    return load_dataset({.synthetic = Synthetic::kClicks, .samples = 100, .seed = seed}).train_digest;
  };
  const Hash128 first = digest(1);
  fs::remove_all(scratch_.path("cache"));
  EXPECT_EQ(digest(1), first);
  EXPECT_NE(digest(2), first);
}

}  // namespace
}  // namespace lockstep::testing
