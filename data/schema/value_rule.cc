#include "data/schema/value_rule.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/hash.h"
#include "base/text.h"
#include "data/files/unicode.h"
#include "data/schema.h"
#include "data/values/spelling.h"
#include "data/values/times.h"

namespace lockstep::data::schema {
namespace {

// These are how a NaN and a missing time are written, whatever data.missing says. In another letter case they
// are names.
bool is_always_missing(std::string_view text) { return text == "NaN" || text == "nan" || text == "NaT"; }

// Nothing for text and the like, and for integers, which a double may not hold.
[[gnu::always_inline]] inline std::optional<double> real_of(const values::CellValue& value) {
  if (const auto* number = std::get_if<double>(&value)) return values::as_written(*number);
  if (const auto* number = std::get_if<float>(&value)) return values::as_written(*number);
  const auto* time = std::get_if<values::Time>(&value);
  return time != nullptr && time->kind == values::Time::Kind::kDuration
             ? std::optional(values::seconds_of(*time))
             : std::nullopt;
}

std::string_view category_in_first_rule(std::string_view text) {
  const std::size_t sign = text.starts_with('-') ? 1 : 0;
  const bool is_whole = text.size() > 2 + sign && text.ends_with(".0") &&
                        sign + values::count_digits(text.substr(sign)) == text.size() - 2;
  return is_whole ? text.substr(0, text.size() - 2) : text;
}

}  // namespace

ValueRule::ValueRule(RuleVersion version, const std::optional<std::vector<std::string>>& missing)
    : version_(version), missing_(missing) {
  if (is_first() || !missing) return;
  std::vector<std::string> spellings = *missing;
  for (const std::string& mark : *missing) {
    const std::string_view text = values::trim_cell(mark);
    if (const auto canonical = values::canonical_text(text); canonical && *canonical != text)
      spellings.push_back(*canonical);
    if (const values::Number number = values::read_plain_number(text); number.is_finite())
      missing_numbers_.push_back(values::as_written(number.value));
  }
  missing_ = values::MissingTexts(spellings);
}

values::Number ValueRule::unless_missing(double number) const {
  if (std::ranges::find(missing_numbers_, number) != missing_numbers_.end())
    return {values::Number::Kind::kMissing};
  return {values::Number::Kind::kFinite, number + 0.0};
}

values::Number ValueRule::number_in_cell(std::string_view text, values::NumberStyle style) const {
  // A float holds six digits, so a shorter text is already as one is written.
  constexpr std::size_t kLongestPlain = 7;
  if (missing_.has(text)) return {values::Number::Kind::kMissing};
  const values::Number number = values::read_number(text, style);
  if (number.is_finite() && !is_first())
    return unless_missing(text.size() > kLongestPlain ? values::as_written(number.value) : number.value);
  if (number.kind != values::Number::Kind::kText) return number;
  if (missing_.has_for_numbers(text)) return {values::Number::Kind::kMissing};
  if (is_first()) return number;
  if (text.size() > std::string_view("false").size()) {
    const std::optional<values::Time> time =
        text.find(" day") == std::string_view::npos ? std::nullopt : values::read_time(text);
    return time ? unless_missing(values::seconds_of(*time)) : number;
  }
  const std::string word = lower(text);
  if (word == "true" || word == "false") return {values::Number::Kind::kBoolean, word == "true" ? 1.0 : 0.0};
  return is_always_missing(text) ? values::Number{values::Number::Kind::kMissing} : number;
}

values::Number ValueRule::number(const values::CellValue& value, values::NumberStyle style) const {
  if (!is_first()) {
    if (const auto* whole = std::get_if<std::int64_t>(&value))
      return unless_missing(static_cast<double>(*whole));
    if (const auto real = real_of(value); real && std::abs(*real) <= std::numeric_limits<float>::max())
      return unless_missing(*real);
  }
  std::string room;
  return number_in_cell(values::written(value, version_, room), style);
}

std::string_view ValueRule::category(const values::CellValue& value, std::string& room) const {
  std::string_view text;
  const auto* time = std::get_if<values::Time>(&value);
  if (const std::optional<double> real = is_first() ? std::nullopt : real_of(value)) {
    text = room = std::isnan(*real) ? "" : values::canonical_number(*real);
  } else if (time != nullptr && !is_first()) {
    text = room = values::canonical_time(*time);
  } else {
    text = values::written(value, version_, room);
    if (missing_.has(text)) return "";
    if (is_first()) return category_in_first_rule(text);
    // Python writes a missing value so, and pandas reads it so.
    if (is_always_missing(text) || (text == "None" && missing_.has_for_numbers(text))) return "";
    if (std::optional<std::string> canonical = values::canonical_text(text))
      text = room = std::move(*canonical);
  }
  return missing_.has(text) ? "" : text;
}

std::string_view ValueRule::text(const values::CellValue& value, std::string& room) const {
  const std::string_view text = values::written(value, version_, room);
  return is_first() || files::is_ascii(text) ? text : room = files::composed(text);
}

bool ValueRule::is_rounded_id(const values::CellValue& value) const {
  return !is_first() && values::has_lost_digits(value);
}

}  // namespace lockstep::data::schema

std::uint64_t lockstep::category_id(std::string_view column, std::string_view text, RuleVersion rule) {
  std::string room;
  return hash64(data::schema::ValueRule(rule, std::vector<std::string>()).category(text, room),
                lockstep::data::values::column_seed(column, rule));
}
