#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "data/row_error.h"
#include "data/schema/columns.h"
#include "data/schema/distinct.h"
#include "data/values/cells.h"

namespace lockstep::data::schema {

// What the cells of one column hold, those that are missing apart.
class ColumnSurvey {
 public:
  void add_number(const values::Number& number, std::string_view cell, Place place);
  // `count` finite ones, which are among the `rows` of `values`; those are NaN where there is none.
  void add_numbers(std::uint64_t count, const double* values, std::size_t stride, std::size_t rows);
  void add_text(std::uint64_t id, std::string_view cell, Place place) {
    if (few_texts_.size() <= kFewTexts) add_early_text(id, cell, place);
    ++texts_;
    distinct_texts_.add(id);
  }
  // These two tell more of a text that is added too.
  void add_list(bool has_fraction) {
    ++lists_;
    has_fractions_ = has_fractions_ || has_fraction;
  }
  void add_rounded(std::string_view cell, Place place) {
    if (!first_rounded_) first_rounded_ = {place, std::string(cell)};
  }
  std::uint64_t texts() const { return texts_; }
  // Saves work, given how many texts the column is known to have in other rows.
  void expect_texts(std::uint64_t count) { distinct_texts_.look_above(count / 2); }
  // `later` covers rows after all of these.
  void merge(const ColumnSurvey& later);

  // Sets the role that the cells speak for.
  void infer(Column& column) const;
  // What leaves the inferred role in doubt: the first text among numbers, or the first id that was rounded.
  std::optional<RowError> ambiguity(const Column& column) const;
  // For a column inferred to be numbers, the first that cannot be used.
  std::optional<RowError> bad_number(const Column& column) const;

  static auto fields(auto& self) {
    return std::tie(self.numbers_, self.texts_, self.few_numbers_, self.few_texts_, self.distinct_texts_,
                    self.first_text_, self.first_unusable_, self.first_rounded_, self.lists_,
                    self.has_fractions_);
  }

 private:
  static constexpr std::uint64_t kFewTexts = 3;

  void add_value(double value);
  void add_text_id(std::uint64_t id);
  [[gnu::noinline]] void add_early_text(std::uint64_t id, std::string_view cell, Place place);

  std::uint64_t numbers_ = 0;
  std::uint64_t texts_ = 0;
  std::vector<double> few_numbers_;       // Distinct ones, until they are many.
  std::vector<std::uint64_t> few_texts_;  // Likewise.
  DistinctCounter distinct_texts_;
  std::optional<QuotedCell> first_text_;
  std::optional<QuotedCell> first_unusable_;
  std::optional<QuotedCell> first_rounded_;
  std::uint64_t lists_ = 0;
  bool has_fractions_ = false;
};

// Why `cell`, which read_number() found not to be finite, is no value for the column.
RowError number_fault(const Column& column, const QuotedCell& cell);
RowError rounded_id_fault(const Column& column, const QuotedCell& cell);

}  // namespace lockstep::data::schema
