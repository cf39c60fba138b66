#include <fmt/format.h>

#include <random>

#include "base/scatter.h"
#include "data/schema/value_rule.h"
#include "data/values/bag_items.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using namespace std::string_view_literals;
using data::values::Time;
using Values = DataTest;

std::string category_of(const data::values::CellValue& value, RuleVersion version = RuleVersion::kLatest) {
  std::string room;
  return std::string(data::schema::ValueRule(version, std::nullopt).category(value, room));
}

TEST_F(Values, EverySpellingIsOneCategory) {
  constexpr std::int64_t kLeapDay = 1'709'164'800;
  const std::vector<std::pair<std::string, std::vector<data::values::CellValue>>> spellings{
      {"1", {true, "True"sv, "TRUE"sv, std::int64_t{1}, 1.0, 1.0F, "1.0"sv, "1."sv}},
      {"0", {false, "false"sv, -0.0, "-0.0"sv, "0E-10"sv, data::values::Decimal{"\0\0\0\0"sv, 10}}},
      {"100000", {"1e+05"sv, "1.0E5"sv, "100000.00"sv, 1e5, data::values::Decimal{"\x80\x96\x98\0"sv, 2}}},
      {"-0.05",
       {-0.05, -0.05F, double{-0.05F}, "-0.05000000074505806"sv, "-5e-02"sv,
        data::values::Decimal{"\xFB\xFF\xFF\xFF"sv, 2}}},
      {"2024-02-29",
       {data::values::Time{data::values::Time::Kind::kDate, kLeapDay},
        data::values::Time{data::values::Time::Kind::kInstant, kLeapDay * 1'000'000'000, 9}, "2024/2/29"sv,
        "29.02.2024"sv, "29-Feb-2024"sv, "February 29, 2024"sv, "2024-02-29T00:00:00.000Z"sv,
        "2024-02-28 19:00:00-05:00"sv, "2024-02-29 12:00 AM"sv}},
      {"2024-02-29 10:00:00.5",
       {data::values::Time{data::values::Time::Kind::kInstant, kLeapDay * 1000 + 36'000'500, 3},
        "2024-02-29T10:00:00.500000"sv, "2024-02-29 15:30:00.5+0530"sv, "2024-02-29 10:00:00.50 UTC"sv}},
      {"1969-12-31 23:59:59.999", {data::values::Time{data::values::Time::Kind::kInstant, -1, 3}}},
      {"09:30:00",
       {data::values::Time{data::values::Time::Kind::kOfDay, 34'200'000, 3}, "09:30"sv, "09:30:00.000000"sv}},
      {"90", {data::values::Time{data::values::Time::Kind::kDuration, 90'000, 3}, "0 days 00:01:30"sv}},
      {"-3600", {"-1 days +23:00:00"sv, "-1 day, 23:00:00"sv}},
      {"café", {"cafe\u0301"sv, data::values::Binary{"café"}}},
      {"a\nb", {"a\r\nb"sv}},
      {"00010203-0405-0607-0809-0a0b0c0d0e0f",
       {"00010203-0405-0607-0809-0A0B0C0D0E0F"sv,
        data::values::Binary{"\0\1\2\3\4\5\6\7\x08\x09\x0A\x0B\x0C\x0D\x0E\x0F"sv}}},
      {"6120", {data::values::Binary{"a "}}},
      {"80", {data::values::Binary{"\x80"}}},
      {"", {""sv, "NA"sv, "NaT"sv, "None"sv, std::nan("")}}};
  for (const auto& [wanted, values] : spellings) {
    for (std::size_t at = 0; at < values.size(); ++at) EXPECT_EQ(category_of(values[at]), wanted) << at;
    EXPECT_EQ(category_of(std::string_view(wanted)), wanted);
  }
  for (const std::string_view kept :
       {"07", "+7", "7e0", "417e6103", "1.10", "v1.0", "1.2.3", "2/3/2024", "2023-02-29", "Nat", "none",
        "3 days", "9007199254740993", "1234567890.1234567890"})
    EXPECT_EQ(category_of(kept), kept);
  // xxhash.xxh3_64_intdigest(b"417e6103", seed=xxhash.xxh3_64_intdigest(b"item_id"))
  EXPECT_EQ(category_id(" Item_ID", " 417e6103 "), 15583560692946348034U);
  EXPECT_EQ(category_id("CITTÀ", "a"), category_id("citta\u0300", "a"));
}

TEST_F(Values, TheFirstRuleKeepsItsTexts) {
  const std::vector<std::pair<data::values::CellValue, std::string>> kept{
      {"True"sv, "True"},
      {true, "true"},
      {"-7.0"sv, "-7"},
      {"7.00"sv, "7.00"},
      {1e16, "1e+16"},
      {"cafe\u0301"sv, "cafe\u0301"},
      {data::values::Time{data::values::Time::Kind::kInstant, 86'400'000, 3}, "1970-01-02 00:00:00"},
      {data::values::Time{data::values::Time::Kind::kInstant, 500, 3}, "1970-01-01 00:00:00.500"},
      {data::values::Decimal{"\0\0\0\0"sv, 10}, "0E-10"},
      {data::values::Binary{"\x80\x81é "}, "€\u0081é"}};
  for (const auto& [value, text] : kept) EXPECT_EQ(category_of(value, RuleVersion::kFirst), text);
}

TEST_F(Values, TheFirstEditionReadsWhatItsRunsDid) {
  const Batch batch = read_all(
      *load("c\tlabel\né\xE9\x8D\t0\n\"a\t1\nb\"\t1\n\"7\\\" c\"\t0\n", {.edition = kFirstEdition}).train);
  const auto id = [](const char* text) { return category_id("c", text, RuleVersion::kFirst); };
  EXPECT_THAT(to_vector(batch.ids), ElementsAre(id("éé\u008D"), id("a\t1\nb"), id("\"7\\\" c\"")));
}

TEST_F(Values, AListHasItsItemsInAnyLanguage) {
  const auto items_of = [](std::string_view cell) {
    std::vector<std::string> all;
    data::values::BagItems items(cell, "|", RuleVersion::kLatest);
    while (const std::optional<data::values::CellValue> item = items.next())
      all.push_back(category_of(*item));
    std::erase(all, "");
    return all;
  };
  for (const char* cell : {"1|7", "[1, 7]", "[1,null,7]", "[ 1  7]", "[1.\n 7.]", "{1,7}", "(1, 7)",
                           "['1' '7']", "[1|7]", "[np.int64(1), None, np.int64(7)]"})
    EXPECT_THAT(items_of(cell), ElementsAre("1", "7")) << cell;
  for (const char* cell :
       {R"(["é, \"😀\\", "a|b"])", R"(["\u00e9, \"\ud83d\ude00\\","a|b"])", R"(['\xe9, "😀\\' 'a|b'])"})
    EXPECT_THAT(items_of(cell), ElementsAre("é, \"😀\\", "a|b")) << cell;
  EXPECT_THAT(items_of("[New York]"), ElementsAre("New York"));
  EXPECT_THAT(items_of("[]"), IsEmpty());

  const Dataset data =
      load("seen,vector,label\n\"[1, 7]\",\"[0.5, 1]\",0\n[],[2],1\n", {.shared = {{"seen"}}});
  EXPECT_THAT(to_vector(read_all(*data.train).bags.at(0).ids),
              ElementsAre(category_id("seen", "1"), category_id("seen", "7")));
  EXPECT_THAT(data.warnings, ElementsAre(HasSubstr("lists of fractions")));
  EXPECT_THAT(refusal("seen,label\n[1 2 ... 9],0\n[3],1\n"), HasSubstr("train.csv:2: error: a list"));
}

TEST_F(Values, AMissingMarkMatchesByValue) {
  const Dataset data = load("x,c,label\n-999.0,-999.00,0\n-9.99e2,a,1\nNaN,-999,0\n1,a,1\n",
                            {.categories = {"c"}, .missing = {{"-999"}}});
  EXPECT_EQ(data.columns[0].missing, 3);
  EXPECT_EQ(data.columns[1].missing, 2);
}

TEST_F(Values, IdsThatWereRoundedAreRefused) {
  for (const char* id : {"1.152921504606847e+18", "1.23457E+11"}) {
    const std::string content = fmt::format("order_id,label\n1,0\n{},1\n", id);
    EXPECT_THAT(refusal(content), AllOf(HasSubstr("train.csv:3"), HasSubstr("saved as a float")));
    EXPECT_THAT(refusal(content, {.categories = {"order_id"}}), HasSubstr("saved as a float"));
    EXPECT_EQ(refusal(content, {.numbers = {"order_id"}}), "no error");
  }
}

TEST_F(Values, WholeNumbersAreCodesIfTheirNameOrTheirLabelsSaySo) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const auto draw = [&](unsigned below) { return static_cast<int>(random() % below); };
  std::vector<int> effects(200);
  for (int& effect : effects) effect = draw(40);
  const std::string rows = lines(8000, [&](int /*row*/) {
    const int code = draw(200);
    const int age = draw(60);
    const int hour = draw(24);
    const int chance = effects[static_cast<std::size_t>(code)] + age / 2 + 2 * std::abs(hour - 12);
    return fmt::format("{},{},{},{},{},{},{}.5,{}", code, age, hour, draw(30), draw(30), draw(30), draw(9),
                       draw(100) < chance ? 1 : 0);
  });
  const std::string table = "c14,age,hour,noise,User,zip_code,item,label\n" + rows;
  EXPECT_THAT(load(table).schema.categories, ElementsAre("c14", "User", "zip_code"));
  EXPECT_THAT(load(table, {.numbers = {"c14"}, .scale = {{"user", Scaling::kLog}}}).schema.categories,
              ElementsAre("zip_code"));
}

TEST_F(Values, AnAmountThatAFewRowsShareIsANumber) {
  const std::string rows = lines(6000, [](int row) {
    const std::uint64_t household = scatter(static_cast<std::uint64_t>(row / 3));
    return fmt::format("{},{}", household % 90'000, household >> 63U);
  });
  EXPECT_THAT(load("income,label\n" + rows).schema.categories, IsEmpty());
}

TEST_F(Values, ABooleanLabelIsItsNumber) {
  const Dataset data =
      load("x,label\n1,True\n2,False\n", {.test = {scratch_.write("test.csv", "x,label\n1,1\ntrue,0\n")}});
  EXPECT_THAT(to_vector(read_all(*data.test).labels), ElementsAre(1, 0));
  EXPECT_THAT(to_vector(read_all(*data.test).numbers), ElementsAre(-1, -1));
  EXPECT_THAT(to_vector(read_all(*load("x,label\n1,true\n2,0\n3,1\n4,false\n").train).labels),
              ElementsAre(1, 0, 1, 0));
}

TEST_F(Values, AHeaderMayHaveNumbersForNames) {
  EXPECT_EQ(load("click,101,102\n0,1,0\n1,0,1\n").schema.task().label, "click");
  EXPECT_THAT(refusal("7,click,1\n8,view,0\n9,click,1\n"), HasSubstr("seems to have no header"));
}

}  // namespace
}  // namespace lockstep::testing
