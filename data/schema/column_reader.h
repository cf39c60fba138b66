#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "data/schema/columns.h"
#include "data/schema/inference.h"
#include "data/schema/value_rule.h"

namespace lockstep::data::schema {

// A few rows. They are read a column at a time, in loops that are short and foreseeable.
struct RowRun {
  std::span<const std::string_view> cells;  // [rows, width]: trimmed texts, each with kCellPadding bytes.
  std::span<const std::uint64_t> lines;     // [rows]
  std::size_t width = 0;
  std::uint64_t file = 0;
  const values::TypedColumns* typed = nullptr;  // It has the positions from `width` on.
  std::size_t first_typed_row = 0;

  std::size_t rows() const { return lines.size(); }
  bool is_text(std::size_t position) const { return position < width; }
  values::CellValue value(std::size_t row, std::size_t position) const {
    return is_text(position) ? cells[row * width + position] : (*typed)[position]->at(first_typed_row + row);
  }
  Place place(std::size_t row) const { return {file, lines[row]}; }
  RowRun only(std::size_t row) const {
    return {
        cells.subspan(row * width, width), lines.subspan(row, 1), width, file, typed, first_typed_row + row};
  }
};

// Reads one column of a file as numbers or as categories. Row r's value goes to `to[r * stride]`. It has
// short cuts for the commonest texts, and leaves every other value to the rule.
class ColumnReader {
 public:
  ColumnReader(const Column& column, std::size_t position, const ValueRule& rule, values::NumberStyle style)
      : column_(&column),
        position_(position),
        rule_(&rule),
        style_(style),
        seed_(values::column_seed(column.hashed_as(), rule.version())) {}

  const Column& column() const { return *column_; }
  std::size_t position() const { return position_; }
  std::uint64_t seed() const { return seed_; }

  // `survey` hears of the values if the column is open. If it is not, one that is of no use gives false.
  bool read_numbers(const RowRun& run, double* to, std::size_t stride, ColumnSurvey& survey) const;
  bool read_ids(const RowRun& run, std::uint64_t* to, std::size_t stride, ColumnSurvey& survey) const;

 private:
  [[gnu::noinline]] bool read_any_number(const values::CellValue& value, const values::Number& number,
                                         Place place, double& to, ColumnSurvey& survey) const;
  [[gnu::noinline]] bool read_any_id(const values::CellValue& value, Place place, std::uint64_t& to,
                                     ColumnSurvey& survey) const;
  [[gnu::noinline]] void survey_value(const values::CellValue& value, const values::Number& number,
                                      Place place, ColumnSurvey& survey) const;

  const Column* column_;
  std::size_t position_;
  const ValueRule* rule_;
  values::NumberStyle style_;
  std::uint64_t seed_;
};

}  // namespace lockstep::data::schema
