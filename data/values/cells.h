#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "data/spec.h"

namespace lockstep::data::values {

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
// How many the text starts with.
inline std::size_t count_digits(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
}
inline std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, count_digits(text));
  text.remove_prefix(digits.size());
  return digits;
}

std::string_view trim_unicode(std::string_view text);

// Without the spaces around it, no-break spaces included.
inline std::string_view trim_cell(std::string_view text) {
  const auto is_plain = [](char letter) { return static_cast<signed char>(letter) > ' '; };
  return text.empty() || (is_plain(text.front()) && is_plain(text.back())) ? text : trim_unicode(text);
}

// The form in which names are compared.
std::string name_key(std::string_view name);
// The form in which a model has a name.
std::string stored_name(std::string_view name, RuleVersion rule);

// What the ids of a column are hashed with.
std::uint64_t column_seed(std::string_view column, RuleVersion rule);

// The texts that mean no value, in any letter case. The empty cell is always one.
class MissingTexts {
 public:
  MissingTexts() = default;
  explicit MissingTexts(const std::optional<std::vector<std::string>>& given);

  bool has(std::string_view cell) const {
    return cell.empty() || (may_be_one(cell) && is_among(cell, texts_));
  }
  // Texts such as "-", which are no value among numbers, but may well be a category or a class.
  bool has_for_numbers(std::string_view cell) const {
    return !cell.empty() && may_be_one(cell) && is_among(cell, number_texts_);
  }
  // False if no text of either kind has its first byte and its size. It reads that byte of an empty cell too.
  bool may_be_one(std::string_view cell) const {
    return (sizes_[*reinterpret_cast<const unsigned char*>(cell.data())] >> (cell.size() % 32) & 1U) != 0;
  }
  const std::vector<std::string>& texts() const { return texts_; }
  const std::vector<std::string>& number_texts() const { return number_texts_; }
  static auto fields(auto& self) { return std::tie(self.texts_, self.number_texts_, self.sizes_); }

 private:
  [[gnu::noinline]] static bool is_among(std::string_view cell, const std::vector<std::string>& texts);

  std::vector<std::string> texts_;
  std::vector<std::string> number_texts_;
  std::array<std::uint32_t, 256> sizes_{};  // By first byte, a bit for each size.
};

struct NumberStyle {
  char decimal = '.';
  bool is_certain = false;  // Whether the other mark is known to group thousands.
};

struct Number {
  enum class Kind : std::uint8_t {
    kFinite,
    kInfinite,  // Or beyond a float.
    kUnclear,   // It needs another decimal mark, or certainty about this one.
    kText,
    kBoolean,  // Only a ValueRule gives these two.
    kMissing,
  };

  Kind kind = Kind::kText;
  double value = 0;

  bool is_finite() const { return kind == Kind::kFinite; }
};

// A number as programs write it.
Number read_plain_number(std::string_view text, char decimal = '.');
// Also as people do: with thousands marks, a currency or a percent sign.
Number read_number(std::string_view cell, NumberStyle style);

}  // namespace lockstep::data::values
