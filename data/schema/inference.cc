#include "data/schema/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace lockstep::data::schema {
namespace {

constexpr std::size_t kManyNumbers = 11;
constexpr std::uint64_t kFewestToCallUnique = 20;

}  // namespace

void ColumnSurvey::add_value(double value) {
  if (few_numbers_.size() < kManyNumbers && std::ranges::find(few_numbers_, value) == few_numbers_.end()) {
    few_numbers_.push_back(value);
  }
}

void ColumnSurvey::add_number(const values::Number& number, std::string_view cell, Place place) {
  ++numbers_;
  if (number.is_finite()) {
    add_value(number.value);
  } else if (!first_unusable_) {
    first_unusable_ = {place, std::string(cell)};
  }
}

void ColumnSurvey::add_numbers(std::uint64_t count, const double* values, std::size_t stride,
                               std::size_t rows) {
  numbers_ += count;
  for (std::size_t row = 0; row < rows && few_numbers_.size() < kManyNumbers; ++row) {
    const double value = values[row * stride];
    // With no early end, so that there is no branch to guess.
    unsigned known = std::isnan(value) ? 1 : 0;
    for (const double number : few_numbers_) known += number == value ? 1 : 0;
    if (known == 0) few_numbers_.push_back(value);
  }
}

void ColumnSurvey::add_text_id(std::uint64_t id) {
  if (few_texts_.size() <= kFewTexts && std::ranges::count(few_texts_, id) == 0) few_texts_.push_back(id);
}

void ColumnSurvey::add_early_text(std::uint64_t id, std::string_view cell, Place place) {
  if (texts_ == 0) first_text_ = {place, std::string(cell)};
  add_text_id(id);
}

void ColumnSurvey::merge(const ColumnSurvey& later) {
  numbers_ += later.numbers_;
  texts_ += later.texts_;
  for (const double value : later.few_numbers_) add_value(value);
  for (const std::uint64_t id : later.few_texts_) add_text_id(id);
  distinct_texts_.merge(later.distinct_texts_);
  keep_earlier(first_text_, later.first_text_);
  keep_earlier(first_unusable_, later.first_unusable_);
  keep_earlier(first_rounded_, later.first_rounded_);
  lists_ += later.lists_;
  has_fractions_ = has_fractions_ || later.has_fractions_;
}

void ColumnSurvey::infer(Column& column) const {
  const std::uint64_t distinct = distinct_texts_.count();
  const bool little_text = 10 * texts_ <= numbers_ + texts_ || few_texts_.size() <= kFewTexts;
  column.role = ColumnRole::kIgnored;
  column.left_out_because.clear();
  const bool is_shared = !column.id_space.empty();  // The job has then said that it holds ids.
  const bool has_only_lists = lists_ > 0 && lists_ == numbers_ + texts_;
  if (has_only_lists && has_fractions_ && !is_shared) {
    column.left_out_because = "it holds lists of fractions, which are no ids but may be data.vectors";
  } else if (has_only_lists) {
    column.role = ColumnRole::kBag;
    column.divider = BagColumn().divider;
  } else if (numbers_ + texts_ == 0 && !is_shared) {
    column.left_out_because = "it has no values";
  } else if (!is_shared && (texts_ == 0 || (few_numbers_.size() == kManyNumbers && little_text))) {
    column.role = ColumnRole::kNumber;
  } else if (!is_shared && texts_ >= kFewestToCallUnique && texts_ > numbers_ &&
             10 * distinct >= 9 * texts_) {
    column.left_out_because = "nearly every row has a value of its own";
  } else {
    column.role = ColumnRole::kCategory;
  }
}

std::optional<RowError> ColumnSurvey::ambiguity(const Column& column) const {
  if (column.role == ColumnRole::kCategory && first_rounded_)
    return rounded_id_fault(column, *first_rounded_);
  if (column.role != ColumnRole::kNumber || !first_text_) return std::nullopt;
  const std::string name = quoted_text(column.name);
  const std::string text = quoted_text(first_text_->text);
  return RowError{
      first_text_->place,
      fmt::format("column {} is ambiguous: it has {} and {}, the first being {}", name,
                  counted(numbers_, "number"), counted(texts_, "text"), text),
      fmt::format("under [data], write categories = [{}] if these are codes, or missing = [{}] if that "
                  "means no value",
                  name, text)};
}

std::optional<RowError> ColumnSurvey::bad_number(const Column& column) const {
  if (column.role != ColumnRole::kNumber || !first_unusable_) return std::nullopt;
  return number_fault(column, *first_unusable_);
}

RowError rounded_id_fault(const Column& column, const QuotedCell& cell) {
  return {cell.place,
          fmt::format("the id {} in column {} was saved as a float, which has lost its last digits, so it "
                      "stands for other ids too",
                      quoted_text(cell.text), quoted_text(column.name)),
          "save the column as integers or text; or if it holds quantities, name it in data.numbers"};
}

RowError number_fault(const Column& column, const QuotedCell& cell) {
  const std::string text = quoted_text(cell.text);
  const std::string subject = fmt::format("{} in column {}", text, quoted_text(column.name));
  const values::Number point = values::read_number(cell.text, {'.', true});
  const values::Number comma = values::read_number(cell.text, {',', true});
  if (point.is_finite() || comma.is_finite()) {
    return {cell.place, subject + " has a mark that the file's other numbers do not explain",
            R"(set data.decimal = "." or ",", or name the column in data.categories)"};
  }
  const bool infinite =
      point.kind == values::Number::Kind::kInfinite || comma.kind == values::Number::Kind::kInfinite;
  return {cell.place, subject + (infinite ? " is infinite or too large" : " is not a number"),
          fmt::format("mend it; or under [data], write missing = [{}] or bad_rows = \"skip\"", text)};
}

}  // namespace lockstep::data::schema
