#include "data/values/spelling.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ranges>

#include "base/text.h"
#include "data/files/encoding.h"
#include "data/files/unicode.h"
#include "data/values/cells.h"
#include "data/values/times.h"

namespace lockstep::data::values {
namespace {

// From here on, not every whole number can be held.
constexpr double kExactInFloat = 0x1p24;
constexpr double kExactInDouble = 0x1p53;

// As Arrow and Java write it.
std::string written_decimal(const Decimal& decimal) {
  std::array<std::uint32_t, 8> limbs{};
  const bool is_negative = static_cast<signed char>(decimal.bytes.back()) < 0;
  limbs.fill(is_negative ? ~0U : 0);
  std::memcpy(limbs.data(), decimal.bytes.data(), decimal.bytes.size());
  std::uint64_t carry = 1;
  for (std::uint32_t& limb : std::span(limbs).first(is_negative ? limbs.size() : 0)) {
    carry += ~limb;
    limb = static_cast<std::uint32_t>(std::exchange(carry, carry >> 32U));
  }
  std::string digits;
  do {
    constexpr std::uint64_t kNineDigits = 1'000'000'000;
    std::uint64_t rest = 0;
    for (std::uint32_t& limb : std::views::reverse(limbs)) {
      rest = rest << 32U | limb;
      limb = static_cast<std::uint32_t>(std::exchange(rest, rest % kNineDigits) / kNineDigits);
    }
    digits.insert(0, fmt::format("{:09}", rest));
  } while (limbs != decltype(limbs){});
  digits.erase(0, std::min(digits.find_first_not_of('0'), digits.size() - 1));
  const std::int64_t exponent = std::ssize(digits) - 1 - decimal.scale;
  if (decimal.scale < 0 || exponent < -6) {
    if (digits.size() > 1) digits.insert(1, ".");
    digits += fmt::format("E{:+}", exponent);
  } else if (decimal.scale > 0) {
    digits.insert(0, static_cast<std::size_t>(std::max<std::int64_t>(-exponent, 0)), '0');
    digits.insert(digits.size() - static_cast<std::size_t>(decimal.scale), ".");
  }
  return is_negative ? "-" + digits : digits;
}

// Some programs store their strings as bytes, so those that read as text are text.
std::string written_binary(const Binary& binary) {
  const std::string_view bytes = binary.bytes;
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7F; };
  if (!binary.is_uuid && std::ranges::none_of(bytes, is_control) && files::is_utf8(bytes) &&
      trim_cell(bytes) == bytes)
    return std::string(bytes);
  std::string text = fmt::format(
      "{:02x}", fmt::join(std::span(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()), ""));
  for (const std::size_t dash : {8, 13, 18, 23}) {
    if (bytes.size() == 16) text.insert(dash, "-");
  }
  return text;
}

// Its line ends become those that a text file's are read as.
std::string_view as_cell(std::string_view text, std::string& room) {
  text = trim_cell(text);
  if (text.find('\r') == std::string_view::npos) return text;
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!text.substr(at).starts_with("\r\n")) plain += text[at] == '\r' ? '\n' : text[at];
  }
  return room = std::move(plain);
}

struct Speller {
  RuleVersion rule;
  std::string& room;

  std::string_view operator()(std::string_view text) const { return as_cell(text, room); }
  std::string_view operator()(bool truth) const { return truth ? "true" : "false"; }
  std::string_view operator()(std::integral auto number) const { return room = std::to_string(number); }
  std::string_view operator()(std::floating_point auto number) const {
    return room = std::isnan(number) ? "" : fmt::to_string(number);
  }
  std::string_view operator()(const Decimal& decimal) const { return room = written_decimal(decimal); }
  std::string_view operator()(const Time& time) const { return room = written_time(time); }
  std::string_view operator()(const Binary& binary) const {
    room = rule == RuleVersion::kFirst ? files::text_by_first_rule(binary.bytes) : written_binary(binary);
    return as_cell(room, room);
  }
  std::string_view operator()(const List& list) const {
    std::string text = "[";
    for (std::size_t item = list.first; item < list.end; ++item) {
      text += item == list.first ? "\"" : ", \"";
      for (const char letter : written(list.items->at(item), rule, room))
        text.append(letter == '"' || letter == '\\' ? 1 : 0, '\\') += letter;
      text += '"';
    }
    return room = text + "]";
  }
};

// A number with a point, or with a signed exponent. Hashes such as 417e6103 have neither.
struct FloatText {
  std::string_view whole;  // With its sign.
  std::string_view fraction;
  std::string_view exponent;  // With its letter.

  static std::optional<FloatText> of(std::string_view text) {
    const auto take_digits = [&](std::size_t from) {
      const std::string_view digits = text.substr(0, from + count_digits(text.substr(from)));
      text.remove_prefix(digits.size());
      return digits;
    };
    FloatText parts{take_digits(text.starts_with('-') ? 1 : 0)};
    if (parts.whole.empty() || parts.whole == "-") return std::nullopt;
    const bool has_point = text.starts_with('.');
    if (has_point) parts.fraction = take_digits(1).substr(1);
    const bool has_sign = text.size() > 2 && (text[1] == '+' || text[1] == '-');
    if (text.size() > 1 && (text[0] == 'e' || text[0] == 'E')) parts.exponent = take_digits(has_sign ? 2 : 1);
    return text.empty() && (has_point || has_sign) ? std::optional(parts) : std::nullopt;
  }
};

std::optional<std::string> canonical_float(std::string_view text, const FloatText& parts) {
  // 1.10 may be a version or a code, so a short fraction stays as it is.
  constexpr std::size_t kLongestKept = 10;
  if (parts.exponent.empty() && parts.fraction.find_first_not_of('0') == std::string_view::npos)
    return std::string(parts.whole == "-0" ? "0" : parts.whole);
  if (parts.exponent.empty() && text.size() <= kLongestKept) return std::nullopt;
  const Number number = read_plain_number(text);
  if (!number.is_finite() || (parts.exponent.empty() && static_cast<float>(number.value) != number.value))
    return std::nullopt;
  return canonical_number(as_written(number.value));
}

bool is_uuid(std::string_view text) {
  constexpr std::string_view kShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return std::ranges::equal(text, kShape, [](unsigned char letter, char wanted) {
    return wanted == '-' ? letter == '-' : std::isxdigit(letter) != 0;
  });
}

}  // namespace

std::string_view written(const CellValue& value, RuleVersion rule, std::string& room) {
  return std::visit(Speller{rule, room}, value);
}

double as_written(float number) {
  if (!std::isfinite(number) || (std::abs(number) < kExactInFloat && number == std::trunc(number)))
    return number;
  std::array<char, 32> digits{};
  const char* const end =
      std::to_chars(digits.begin(), digits.end(), number, std::chars_format::scientific).ptr;
  const Number shortest = read_plain_number({digits.data(), end});
  return shortest.is_finite() ? shortest.value : number;
}

// A larger double that a float can hold is more likely a count or a time, whose digits are all meant.
double as_written(double number) {
  if (std::abs(number) >= kExactInFloat || static_cast<float>(number) != number) return number;
  return as_written(static_cast<float>(number));
}

std::string canonical_number(double number) {
  std::array<char, 400> digits;
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), number + 0.0, std::chars_format::fixed).ptr};
}

std::optional<std::string> canonical_text(std::string_view text) {
  if (!files::is_ascii(text)) return files::composed(text);
  if (text.size() == 4 || text.size() == 5) {
    if (const std::string word = lower(text); word == "true" || word == "false")
      return word == "true" ? "1" : "0";
  }
  if (std::ranges::none_of(text, [](char letter) { return letter < '0' || letter == ':'; }))
    return std::nullopt;
  if (const std::optional<FloatText> parts = FloatText::of(text)) return canonical_float(text, *parts);
  if (is_uuid(text)) return lower(text);
  const std::optional<Time> time = read_time(text);
  if (!time) return std::nullopt;
  return time->kind == Time::Kind::kDuration ? canonical_number(seconds_of(*time)) : canonical_time(*time);
}

bool has_lost_digits(const CellValue& value) {
  // Spreadsheets write six digits of a number that has twelve or more, as in 1.23457E+11.
  constexpr double kCutBySpreadsheets = 1e11;
  constexpr std::size_t kFewestPlaces = 4;
  const auto reaches = [](double number, double limit) {
    return std::isfinite(number) && std::abs(number) >= limit;
  };
  if (const auto* number = std::get_if<float>(&value)) return reaches(*number, kExactInFloat);
  if (const auto* number = std::get_if<double>(&value)) return reaches(*number, kExactInDouble);
  const auto* text = std::get_if<std::string_view>(&value);
  const std::optional<FloatText> parts = text == nullptr ? std::nullopt : FloatText::of(*text);
  if (!parts || parts->exponent.empty() || parts->fraction.size() < kFewestPlaces) return false;
  const bool is_cut = parts->exponent.starts_with("E+") && parts->fraction.size() <= kFewestPlaces + 1;
  return reaches(read_plain_number(*text).value, is_cut ? kCutBySpreadsheets : kExactInDouble);
}

}  // namespace lockstep::data::values
