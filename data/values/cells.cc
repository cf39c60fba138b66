#include "data/values/cells.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>

#include "base/hash.h"
#include "base/text.h"
#include "data/files/unicode.h"

namespace lockstep::data::values {
namespace {

using Marks = std::initializer_list<std::string_view>;

constexpr std::string_view kNoBreakSpace = "\u00A0";
constexpr std::string_view kNarrowSpace = "\u202F";
constexpr std::size_t kLongestNumber = 64;

bool take_prefix(std::string_view& text, Marks marks) {
  const auto* mark = std::ranges::find_if(marks, [&](std::string_view one) { return text.starts_with(one); });
  if (mark != marks.end()) text.remove_prefix(mark->size());
  return mark != marks.end();
}

bool take_suffix(std::string_view& text, Marks marks) {
  const auto* mark = std::ranges::find_if(marks, [&](std::string_view one) { return text.ends_with(one); });
  if (mark != marks.end()) text.remove_suffix(mark->size());
  return mark != marks.end();
}

// An unsigned number whose whole part may be in groups, as in 1,234,567, 1'234 or India's 12,34,567.
Number read_grouped(std::string_view text, char decimal) {
  std::string plain(take_digits(text));
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  std::size_t last_group = 3;
  while (may_group &&
         take_prefix(text, {decimal == '.' ? "," : ".", " ", "'", "’", kNoBreakSpace, kNarrowSpace})) {
    const std::string_view group = take_digits(text);
    last_group = group.size();
    if (last_group != 3 && (last_group != 2 || decimal != '.' || !text.starts_with(','))) return {};
    plain += group;
  }
  if (last_group != 3 || (plain.empty() && !text.starts_with(decimal))) return {};
  return read_plain_number(plain.append(text), decimal);
}

Number read_decorated(std::string_view text, NumberStyle style) {
  const Marks currencies{"$", "€", "£", "¥", "₹"};
  const Marks minuses{"-", "−"};
  // Accounts write -5 as (5) or 5-.
  const bool bracketed = text.starts_with('(') && text.ends_with(')');
  if (bracketed) text = text.substr(1, text.size() - 2);
  bool negative = bracketed || take_prefix(text, minuses) || take_suffix(text, minuses);
  if (!negative) take_prefix(text, {"+"});
  const bool percent = take_suffix(text, {"%"});
  if (!percent && !take_prefix(text, currencies)) take_suffix(text, currencies);
  text = trim_cell(text);
  negative = negative || take_prefix(text, minuses);

  Number number = read_grouped(text, style.decimal);
  const char other = style.decimal == '.' ? ',' : '.';
  const bool in_doubt = number.kind == Number::Kind::kText || !style.is_certain;
  if (in_doubt && text.find(other) != std::string_view::npos && read_grouped(text, other).is_finite()) {
    return {Number::Kind::kUnclear};
  }
  if (negative) number.value = 0 - number.value;
  if (percent) number.value /= 100;
  return number;
}

// Whether `text` has none of the letters that rule a decorated number out; it spares hashes the slow path.
bool may_be_decorated(std::string_view text) {
  const auto is_letter = [](char letter) {
    const auto small = static_cast<unsigned char>(letter) | 0x20U;
    return small >= 'a' && small <= 'z' && small != 'e';
  };
  return text.size() <= kLongestNumber && std::ranges::none_of(text, is_letter);
}

}  // namespace

std::string_view trim_unicode(std::string_view text) {
  const Marks spaces{kNoBreakSpace, kNarrowSpace, files::kByteOrderMark, "\u200B"};
  do {
    text = trim(text);
  } while (take_prefix(text, spaces) || take_suffix(text, spaces));
  return text;
}

std::string name_key(std::string_view name) { return files::composed_in_lower_case(trim_cell(name)); }

std::string stored_name(std::string_view name, RuleVersion rule) {
  return rule == RuleVersion::kFirst ? lower(trim_cell(name)) : name_key(name);
}

std::uint64_t column_seed(std::string_view column, RuleVersion rule) {
  return hash64(stored_name(column, rule));
}

MissingTexts::MissingTexts(const std::optional<std::vector<std::string>>& given) {
  if (given) {
    for (const std::string& text : *given) texts_.push_back(lower(trim_cell(text)));
    std::erase(texts_, "");
  } else {
    texts_ = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n"};
    number_texts_ = {"none", "-", "-nan", "."};
  }
  for (const std::vector<std::string>* texts : {&texts_, &number_texts_}) {
    for (const std::string& text : *texts) {
      const auto first = static_cast<unsigned char>(text[0]);
      const unsigned capital = first >= 'a' && first <= 'z' ? first - ('a' - 'A') : first;
      sizes_[first] |= 1U << (text.size() % 32);
      sizes_[capital] = sizes_[first];
    }
  }
}

bool MissingTexts::is_among(std::string_view cell, const std::vector<std::string>& texts) {
  const auto small = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A') : letter;
  };
  return std::ranges::any_of(
      texts, [&](const std::string& text) { return std::ranges::equal(text, cell, {}, {}, small); });
}

Number read_plain_number(std::string_view text, char decimal) {
  // Most labels, and most values in libsvm.
  if (text.size() == 1 && is_digit(text[0]))
    return {Number::Kind::kFinite, static_cast<double>(text[0] - '0')};
  const fast_float::parse_options options(
      fast_float::chars_format::general | fast_float::chars_format::allow_leading_plus, decimal);
  double value = 0;
  const char* const end = text.end();
  const auto result = fast_float::from_chars_advanced(text.begin(), end, value, options);
  if (result.ptr != end || result.ec == std::errc::invalid_argument || std::isnan(value)) return {};
  if (std::abs(value) > std::numeric_limits<float>::max()) return {Number::Kind::kInfinite};
  return {Number::Kind::kFinite, value + 0.0};  // Adding turns -0 into 0.
}

Number read_number(std::string_view cell, NumberStyle style) {
  const Number number = read_plain_number(cell, style.decimal);
  return number.kind == Number::Kind::kText && may_be_decorated(cell) ? read_decorated(cell, style) : number;
}

}  // namespace lockstep::data::values
