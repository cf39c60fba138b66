// What is fitted to the training rows: the scaling of entries, the task of whole numbers, and the slice.

#include <fmt/format.h>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using Fitting = DataTest;
using ::testing::ElementsAre;
using ::testing::FloatNear;

TEST_F(Fitting, EntriesAreScaledOnlyIfSomeAreLarge) {
  const auto values = [&](const char* text, const DataSpec& spec = {}) {
    return to_vector(read_all(*load(text, spec).train).values);
  };
  EXPECT_THAT(values("1 1:0.5 2:3\n0 1:-4\n"), ElementsAre(0.5, 3, -4));
  // Index 1 is in every row, 2 is not, and 3 is never large.
  constexpr const char* kRaw = "1 1:2010 2:0 3:0.25\n0 1:1990 2:700\n";
  EXPECT_THAT(values(kRaw), ElementsAre(1, 0, 0.25, -1, FloatNear(1, 1e-6)));
  EXPECT_THAT(values(kRaw, {.scale = {{"*", Scaling::kNone}}}), ElementsAre(2010, 0, 0.25, 1990, 700));
  EXPECT_THAT(values("1 1:1\n0 1:-100\n", {.scale = {{"*", Scaling::kLog}}}),
              ElementsAre(1, FloatNear(-5.60517, 1e-5)));
  EXPECT_THAT(refusal(kRaw, {.scale = {{"2", Scaling::kLog}}}),
              ::testing::HasSubstr("one scaling for all entries"));
}

TEST_F(Fitting, TooManyLargeIndicesToListAreAllCompressed) {
  const Dataset dataset = load(lines(5000, [](int row) { return fmt::format("{} {}:100", row % 2, row); }));
  EXPECT_TRUE(dataset.schema.scaled_indices.empty());
  EXPECT_THAT(to_vector(read_all(*dataset.train).values), ::testing::Each(FloatNear(5.60517, 1e-5)));
}

TEST_F(Fitting, WholeNumbersThatThinOutAreCounts) {
  const auto file_of = [](const std::vector<int>& counts) {
    std::string text = "x,label\n";
    for (std::size_t label = 0; label < counts.size(); ++label)
      text += lines(counts[label], [&](int row) { return fmt::format("{},{}", row, label); });
    return text;
  };
  EXPECT_EQ(load(file_of({14, 27, 26, 18, 9, 1, 2})).schema.task().kind, TaskKind::kRegression);
  for (const std::vector<int>& classes :
       {std::vector{10, 10, 10, 10, 10, 10}, {50, 30, 12, 3, 1}, {40, 3, 25, 9, 30, 1}})
    EXPECT_EQ(load(file_of(classes)).schema.task().kind, TaskKind::kMulticlass);
  EXPECT_THAT(refusal(file_of({9, 9, 9, 1}), {.holdout = 0.1}), ::testing::HasSubstr("model.task"));
}

TEST_F(Fitting, ASliceHasTheSharesOfSortedClassesAndChangesNoStatistic) {
  const std::string text = "x,label\n" + lines(1000, [](int row) {
                             return fmt::format("{},{}", row, row < 900 ? "a" : row < 999 ? "b" : "c");
                           });
  const Dataset dataset = load(text, {.valid = {.slice = SliceWanted{1000, 1000}}});
  const std::vector<float> labels = to_vector(read_all(*dataset.valid).labels);
  EXPECT_NEAR(std::ranges::count(labels, 0), 90, 1);
  EXPECT_NEAR(std::ranges::count(labels, 1), 10, 1);
  EXPECT_EQ(std::ranges::count(labels, 2), 0);
  EXPECT_EQ(dataset.train->size() + labels.size(), 1000);
  EXPECT_EQ(dataset.schema.to_json(), load(text).schema.to_json());
  for (const SliceWanted& bounds : {SliceWanted{.fewest_rows = 1001}, {.most_rows = 999}})
    EXPECT_FALSE(load(text, {.valid = {.slice = bounds}}).valid);
}

TEST_F(Fitting, ASliceTakesWholeGroupsAndNeedsEnoughPositives) {
  const DataSpec by_user{
      .holdout = 0.1, .valid = {.slice = SliceWanted{}}, .split = Split::kGroup, .split_column = "user"};
  const Dataset dataset = load(
      "user,label\n" + lines(600, [](int row) { return fmt::format("u{},{}", row / 6, row % 2); }), by_user);
  const std::vector<std::uint64_t> trained = to_vector(read_all(*dataset.train).ids);
  ASSERT_TRUE(dataset.valid);
  for (const std::uint64_t user : read_all(*dataset.valid).ids)
    EXPECT_EQ(std::ranges::count(trained, user), 0);
  const std::string rare =
      "x,label\n" + lines(3000, [](int row) { return fmt::format("{},{}", row, row % 100 == 7 ? 1 : 0); });
  EXPECT_FALSE(load(rare, {.valid = {.slice = SliceWanted{}}}).valid);
}

}  // namespace
}  // namespace lockstep::testing
