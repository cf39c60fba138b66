#include "data/values/bag_items.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "data/values/cells.h"
#include "data/values/spelling.h"

namespace lockstep::data::values {
namespace {

constexpr std::string_view kBlanks = " \n";

bool starts_quoted(std::string_view text) { return text.starts_with('\'') || text.starts_with('"'); }

// Where the quote that starts `text` is closed; 0 if it is not, or there is none.
std::size_t end_of_quote(std::string_view text, RuleVersion rule) {
  for (std::size_t at = 1; starts_quoted(text) && at < text.size(); ++at) {
    if (text[at] == '\\' && rule != RuleVersion::kFirst) {
      ++at;
    } else if (text[at] == text[0] && (rule != RuleVersion::kFirst || text[at - 1] != '\\')) {
      return at;
    }
  }
  return 0;
}

// Takes `digits` hexadecimal ones off the front.
std::optional<std::uint32_t> take_hex(std::string_view& text, std::size_t digits) {
  std::uint32_t code = 0;
  const std::string_view hex = text.substr(0, digits);
  if (hex.size() < digits || std::from_chars(hex.begin(), hex.end(), code, 16).ptr != hex.end())
    return std::nullopt;
  text.remove_prefix(digits);
  return code;
}

// The escapes of Python and of JSON.
std::string unescaped(std::string_view text) {
  constexpr std::string_view kLetters = "nrtbf";
  constexpr std::string_view kMeanings = "\n\r\t\b\f";
  std::string plain;
  for (std::size_t at = text.find('\\'); at < text.size() - 1 && !text.empty(); at = text.find('\\')) {
    const char letter = text[at + 1];
    plain += text.substr(0, at);
    text.remove_prefix(at + 2);
    const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    std::optional<std::uint32_t> code = digits > 0 ? take_hex(text, digits) : std::nullopt;
    if (!code) {
      plain += kLetters.find(letter) == std::string_view::npos ? letter : kMeanings[kLetters.find(letter)];
      continue;
    }
    if (*code >> 10U == 0x36 && text.starts_with("\\u")) {
      text.remove_prefix(2);
      code = 0x10000 + ((*code & 0x3FFU) << 10U | (take_hex(text, 4).value_or(0) & 0x3FFU));
    }
    std::array<utf8proc_uint8_t, 4> bytes{};
    plain.append(bytes.begin(),
                 bytes.begin() + utf8proc_encode_char(static_cast<std::int32_t>(*code), bytes.data()));
  }
  return plain.append(text);
}

// The first two items show what divides them all.
std::string_view divider_in(std::string_view items, std::string_view given) {
  const std::size_t close = end_of_quote(items, RuleVersion::kLatest);
  const std::string_view after = trim_cell(items.substr(close + 1));
  if (close > 0 && (after.empty() || starts_quoted(after))) return kBlanks;
  if (close > 0) return after.starts_with(',') || after.find(given) == std::string_view::npos ? "," : given;
  const bool has_given = items.find(given) != std::string_view::npos;
  const bool has_comma = items.find(',') != std::string_view::npos;
  if (has_given && !trim_cell(given).empty() && items.find_first_of("'\"") == std::string_view::npos)
    return given;
  if (has_comma) return ",";
  const std::string_view first = items.substr(0, items.find_first_of(kBlanks));
  const bool is_array = read_plain_number(first).is_finite() || first == "True" || first == "False" ||
                        first == "nan" || first == "None";
  return is_array ? kBlanks : given;
}

}  // namespace

BagItems::BagItems(const CellValue& cell, std::string_view divider, RuleVersion rule)
    : rule_(rule), divider_(divider) {
  if (const auto* list = std::get_if<List>(&cell)) {
    list_ = *list;
  } else if (rule == RuleVersion::kFirst || std::holds_alternative<std::string_view>(cell) ||
             std::holds_alternative<Binary>(cell)) {
    rest_ = written(cell, rule, cell_room_);
    open_brackets();
  } else {
    lone_ = cell;
  }
}

void BagItems::open_brackets() {
  // A tuple has a comma, even if it has one item.
  const bool is_tuple = rule_ != RuleVersion::kFirst && rest_.starts_with('(') &&
                        (rest_.size() == 2 || rest_.find(',') != std::string_view::npos);
  const char close = rest_.starts_with('[') ? ']' : rest_.starts_with('{') ? '}' : is_tuple ? ')' : '\0';
  if (close == '\0' || !rest_.ends_with(close)) return;
  const std::string_view inside = trim_cell(rest_.substr(1, rest_.size() - 2));
  // Not so in [a]|[b].
  is_bracketed_ = starts_quoted(inside) || inside.find(close) == std::string_view::npos;
  if (!is_bracketed_) return;
  rest_ = inside;
  if (rule_ != RuleVersion::kFirst && !inside.empty()) divider_ = divider_in(inside, divider_);
}

// An item in brackets, without its quotes.
std::string_view BagItems::unwrapped(std::string_view item) {
  const bool is_first_rule = rule_ == RuleVersion::kFirst;
  // NumPy's scalars in a Python list are written as np.int64(7).
  if (!is_first_rule && item.starts_with("np.") && item.ends_with(')') &&
      item.find('(') != std::string_view::npos)
    item = item.substr(item.find('(') + 1, item.size() - item.find('(') - 2);
  if (item.size() > 1 && end_of_quote(item, rule_) == item.size() - 1) {
    item = item.substr(1, item.size() - 2);
    return is_first_rule || item.find('\\') == std::string_view::npos ? item : item_room_ = unescaped(item);
  }
  if (is_first_rule) return item;
  is_abridged_ = is_abridged_ || item == "...";
  return item == "None" || item == "null" || item == "NULL" || item == "nan" || item == "NaN" ? "" : item;
}

std::optional<CellValue> BagItems::next() {
  if (lone_) return std::exchange(lone_, std::nullopt);
  if (list_.first < list_.end) return list_.items->at(list_.first++);
  if (is_bracketed_) rest_ = trim_cell(rest_);
  if (rest_.empty()) return std::nullopt;
  const bool by_blanks = divider_ == kBlanks;
  const std::size_t from = is_bracketed_ ? end_of_quote(rest_, rule_) : 0;
  const std::size_t end = by_blanks ? rest_.find_first_of(kBlanks, from) : rest_.find(divider_, from);
  const std::string_view item = trim_cell(rest_.substr(0, end));
  rest_ = end == std::string_view::npos ? "" : rest_.substr(end + (by_blanks ? 1 : divider_.size()));
  return is_bracketed_ ? unwrapped(item) : item;
}

}  // namespace lockstep::data::values
