#include "data/schema/column_reader.h"

#include <gtest/gtest.h>

#include <array>

#include "base/hash.h"
#include "base/numeric/philox.h"
#include "data/formats/csv_records.h"

namespace lockstep::data::schema {
namespace {

// Up to four pieces of numbers, dates, marks of missing values and ids.
std::string likely_cell(std::uint32_t trial) {
  constexpr std::array kPieces{"-",   ".",     "/",    ":",   " ",    "+",    "[",     "]",   "_",    "0",
                               "5",   "12",    "2020", "e",   "E",    "n",    "N",     "a",   "A",    "o",
                               "inf", "inity", "nan",  "NaT", "None", "true", "FALSE", "Jan", "item", "é"};
  std::string cell;
  const numeric::RandomWords random = numeric::philox(1, trial, 0, 0);
  for (std::uint32_t piece = 0; piece <= trial % 4; ++piece)
    cell += kPieces[random.word[piece] % kPieces.size()];
  return std::string(values::trim_cell(cell));
}

TEST(ColumnReader, ShortCutsAgreeWithTheRule) {
  using enum values::Number::Kind;
  const Column column{.name = "item", .role = ColumnRole::kCategory, .is_open = true};
  for (const RuleVersion version : {RuleVersion::kFirst, RuleVersion::kLatest}) {
    const ValueRule rule(version, std::nullopt);
    const ColumnReader reader(column, 0, rule, {});
    for (std::uint32_t trial = 0; trial < 200'000; ++trial) {
      const std::string cell = likely_cell(trial);
      const std::string padded = cell + std::string(formats::kCellPadding, trial % 3 == 0 ? 'x' : '-');
      const std::array cells{std::string_view(padded).substr(0, cell.size())};
      const std::array<std::uint64_t, 1> lines{1};
      std::uint64_t id = 0;
      ColumnSurvey survey;
      ASSERT_TRUE(reader.read_ids({cells, lines, 1}, &id, 1, survey));

      std::string room;
      ASSERT_EQ(id, hash64(rule.category(cells[0], room), reader.seed())) << cell;
      const values::Number::Kind kind = rule.number_in_cell(cell, {}).kind;
      ASSERT_EQ(survey.texts(), kind == kText || kind == kBoolean ? 1 : 0) << cell;
    }
  }
}

}  // namespace
}  // namespace lockstep::data::schema
