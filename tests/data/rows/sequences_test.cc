// Sequences, vectors, times and several labels.

#include <fmt/format.h>

#include <cmath>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Sequences = DataTest;
using Vectors = DataTest;
using Times = DataTest;
using SeveralLabels = DataTest;

std::vector<std::uint64_t> items_of(const Batch& batch, std::size_t bag, std::size_t row) {
  const Bags& bags = batch.bags.at(bag);
  return {bags.ids.data() + bags.offsets[row], bags.ids.data() + bags.offsets[row + 1]};
}

DataSpec with_sequences(const std::vector<std::string>& names) {
  DataSpec spec;
  for (const std::string& name : names) spec.sequences.emplace_back(name, "|");
  spec.context = 3;
  return spec;
}

TEST_F(Sequences, KeepTheirLastItemsInOrder) {
  const Dataset dataset =
      load("label,h\n1,a|b|c|a|d\n0,\n1,\"[\"\"b\"\", \"\"a\"\"]\"\n0,NA\n", with_sequences({"h"}));
  const Batch batch = read_all(*dataset.train);
  const auto id = [](const char* text) { return category_id("h", text); };
  EXPECT_THAT(items_of(batch, 0, 0), ElementsAre(id("c"), id("a"), id("d")));
  EXPECT_THAT(items_of(batch, 0, 1), ElementsAre());
  EXPECT_THAT(items_of(batch, 0, 2), ElementsAre(id("b"), id("a")));
  EXPECT_THAT(items_of(batch, 0, 3), ElementsAre());
}

TEST_F(Sequences, LoseAMissingItemTogetherWithItsSideCells) {
  const Batch batch = read_all(
      *load("label,h,h_kind\n1,a||c,x|y|\n0,a|b|,z|z\n0,a,\n", with_sequences({"h", "h_kind"})).train);
  EXPECT_THAT(items_of(batch, 0, 0), ElementsAre(category_id("h", "a"), category_id("h", "c")));
  EXPECT_THAT(items_of(batch, 1, 0), ElementsAre(category_id("h_kind", "x"), category_id("h_kind", "")));
  EXPECT_THAT(items_of(batch, 1, 1), ElementsAre(category_id("h_kind", "z"), category_id("h_kind", "z")));
  EXPECT_THAT(items_of(batch, 1, 2), ElementsAre(category_id("h_kind", "")));
}

TEST_F(Sequences, HaveTimesAsAgesWhicheverWayTheyAreWritten) {
  DataSpec spec = with_sequences({"h", "h_times"});
  spec.time = "now";
  const Dataset dataset = load(
      "label,now,h,h_times\n"
      "1,2024-01-02 00:00:00,a|b,2024-01-01 00:00:00|2024-01-01 23:59:00\n"
      "0,1800000000,c|d,1799913600|1799999940\n",
      spec);
  const Batch batch = read_all(*dataset.train);
  EXPECT_EQ(items_of(batch, 1, 0), items_of(batch, 1, 1));
  EXPECT_NE(items_of(batch, 1, 0)[0], items_of(batch, 1, 0)[1]);
}

TEST_F(Sequences, ThatDoNotLineUpAreRefusedAtTheirLine) {
  const DataSpec spec = with_sequences({"h", "h_times"});
  EXPECT_THAT(refusal("label,h,h_times\n1,a|b,1700000000|1700000001\n0,a|b|c,1700000000\n", spec),
              AllOf(HasSubstr("train.csv:3"),
                    HasSubstr(R"("h_times" has 1 item, but "h", which it lines up with, has 3)")));
  EXPECT_THAT(
      refusal("label,h,h_times\n1,a,1700000000\n0,a|b,1700000000|soon\n", spec),
      AllOf(HasSubstr("train.csv:3"), HasSubstr(R"("soon" in column "h_times" cannot be read as a time)")));
}

TEST_F(Vectors, ReadAlikeInEverySpelling) {
  const DataSpec spec{.vectors = {"v"}};
  const auto numbers = [&](const std::string& first, const std::string& second) {
    return to_vector(
        read_all(*load(fmt::format("label,v\n1,{}\n0,{}\n1,\n", first, second), spec).train).numbers);
  };
  const std::vector<float> plain = numbers("1|-2|0.5", "0|4|1e-1");
  ASSERT_EQ(plain.size(), 9);
  EXPECT_FLOAT_EQ(plain[1], -2 * plain[0]);
  EXPECT_THAT(std::span(plain).last(3), ::testing::Each(0));
  EXPECT_EQ(numbers("\"[1, -2, 0.5]\"", "\"[0,4,0.1]\""), plain);
  EXPECT_EQ(numbers("[ 1.  -2.   0.5]", "[0.  4.  0.1]"), plain);
  EXPECT_EQ(numbers("1 -2 0.5", "0 4 0.1"), plain);
}

TEST_F(Vectors, OfUnequalLengthOrWithAWordAreRefusedAtTheirLine) {
  const DataSpec spec{.vectors = {"v"}};
  EXPECT_THAT(refusal("label,v\n1,1|2|3\n0,1|2|3\n1,1|2\n", spec),
              AllOf(HasSubstr("train.csv:4"), HasSubstr("has 2 elements, but those in that column have 3")));
  EXPECT_THAT(refusal("label,v\n1,1|2\n0,1|nan\n", spec),
              AllOf(HasSubstr("train.csv:3"), HasSubstr("element 2")));
  EXPECT_THAT(refusal("label,v\n1,[1. 2. ... 3.]\n", spec),
              AllOf(HasSubstr("train.csv:2"), HasSubstr("\"...\"")));
}

TEST_F(Times, GiveTheHourTheWeekdayAndTheAge) {
  // A Monday at 9 in UTC, written in another zone, and a Sunday at 23.
  const Batch batch =
      read_all(*load("label,t\n1,2024-01-01T10:30:00+01:00\n0,1704670200\n", {.time = "t"}).train);
  std::vector<std::size_t> ones;
  for (std::size_t at = 0; at < batch.numbers.size(); ++at) {
    if (batch.numbers[at] != 0) ones.push_back(at);
  }
  EXPECT_THAT(ones, ElementsAre(9, 24 + 0, 31, 32 + 23, 32 + 24 + 6));
  EXPECT_THAT(refusal("label,t\n1,2024-01-01\n0,2024-13-01\n", {.time = "t"}),
              AllOf(HasSubstr("train.csv:3"), HasSubstr("cannot be read as a time")));
}

TEST_F(Times, ThatMayBeDaysGiveNoFeatures) {
  EXPECT_THAT(refusal("label,t\n1,45352.25\n0,45353.5\n", {.time = "t"}),
              HasSubstr("a spreadsheet's day numbers"));
  const char* dates = "label,x,t\n7.5,1,20240301\n0.5,2,20240229\n1.5,3,20240228\n";
  EXPECT_THAT(refusal(dates, {.time = "t"}), HasSubstr("dates such as 20240131"));
  EXPECT_EQ(read_all(*load(dates, {.holdout = 0.3, .split = Split::kTime, .ignore = {"t"}, .time = "t"}).test)
                .labels[0],
            7.5);
}

TEST_F(Times, HoldOutTheLatestRowsWhereverTheyLie) {
  const std::string rows =
      lines(100, [](int row) { return fmt::format("{},{}", row * 37 % 100, 1700000000 + row * 37 % 100); });
  const Dataset dataset = load(
      "label,t\n" + rows, {.holdout = 0.2, .valid = {.fraction = 0.1}, .split = Split::kTime, .time = "t"});
  const auto range = [](const Samples& samples) {
    const auto [least, most] = std::ranges::minmax(to_vector(read_all(samples).labels));
    return std::pair(least, most);
  };
  EXPECT_EQ(range(*dataset.test), std::pair(80.0F, 99.0F));
  EXPECT_EQ(range(*dataset.valid).second, 79);
  EXPECT_EQ(range(*dataset.train), std::pair(0.0F, range(*dataset.valid).first - 1));
}

TEST_F(SeveralLabels, HaveTheirOwnKindsAndMayBeMissing) {
  const Dataset dataset = load("x,stay,click,pet\n1,0.5,1,cat\n2,,0,dog\n3,2.5,,fish\n4,1.5,1,\n",
                               {.label = {"click", "stay", "pet"}});
  std::vector<TaskKind> kinds(dataset.schema.tasks.size());
  std::ranges::transform(dataset.schema.tasks, kinds.begin(), &LearningTask::kind);
  EXPECT_THAT(kinds, ElementsAre(TaskKind::kBinary, TaskKind::kRegression, TaskKind::kMulticlass));
  EXPECT_EQ(dataset.schema.tasks[1].mean, 1.5);
  const auto none = ::testing::IsNan();
  EXPECT_THAT(to_vector(read_all(*dataset.train).labels),
              ElementsAre(1, 0.5, 0, 0, none, 1, none, 2.5, 2, 1, 1.5, none));
  EXPECT_EQ(Schema::from_json(dataset.schema.to_json(), {}).to_json(), dataset.schema.to_json());
}

}  // namespace
}  // namespace lockstep::testing
