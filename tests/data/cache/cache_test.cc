#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <map>
#include <set>

#include "devices/thread_pool.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::HasSubstr;
using Cache = DataTest;
using Holdout = DataTest;

// The label is the row's number.
std::string numbered(int rows, std::size_t padding = 0) {
  return "x,c,label\n" + lines(rows, [&](int row) {
           return fmt::format("{},c{},{}{}", 1.0 / (row + 3), row % 9, row, std::string(padding, ' '));
         });
}

bool is_parsed(const DataSpec& spec) {
  bool parsed = false;
  data::loading::load_dataset(spec, [&](const std::string&, double) { parsed = true; });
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
  const Dataset first = data::loading::load_dataset(spec);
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
  EXPECT_EQ(error_of([&] { data::loading::load_dataset(spec, stop); }), "error: stop");
  EXPECT_TRUE(fs::is_empty(scratch_.path("cache")));
}

TEST_F(Cache, FallsBackThroughTheUsualFolders) {
  const DataSpec spec = with_file(numbered(50));
  const auto expect_cache_in = [&](const std::string& folder) {
    EXPECT_THAT(data::loading::load_dataset(spec).train->locator(),
                ::testing::StartsWith(scratch_.path(folder)));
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
      ThreadPool(threads).run([&] { digest = data::loading::load_dataset(spec).train_digest; });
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

}  // namespace
}  // namespace lockstep::testing
