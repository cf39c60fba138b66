#include "data/schema/column_reader.h"

#include <hwy/highway.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/hash.h"
#include "data/formats/csv_records.h"
#include "data/values/bag_items.h"

namespace lockstep::data::schema {
namespace {

constexpr std::uint64_t kEachByte = 0x0101010101010101U;
constexpr double kNoNumber = std::numeric_limits<double>::quiet_NaN();

constexpr std::size_t kLongestPlainId = formats::kCellPadding;

// By count: a mask of that many of a word's first bytes.
constexpr std::array<std::uint64_t, 9> kFirstBytes = [] {
  std::array<std::uint64_t, 9> masks{};
  for (std::size_t count = 1; count < masks.size(); ++count) masks[count] = masks[count - 1] << 8U | 0xFFU;
  return masks;
}();

std::uint64_t first_word(std::string_view cell) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t word = 0;
  std::memcpy(&word, cell.data(), sizeof word);
  return word;
}

consteval std::uint64_t word_of(std::string_view text) {
  std::uint64_t word = 0;
  for (std::size_t at = text.size(); at-- > 0;) word = word << 8U | static_cast<unsigned char>(text[at]);
  return word;
}

// Up to eight digits, without a branch on their count. No digits are 0.
struct ShortNumber {
  explicit ShortNumber(std::string_view cell) {
    const std::size_t size = std::min<std::size_t>(cell.size(), 8);
    std::uint64_t digits = (first_word(cell) ^ ('0' * kEachByte)) & kFirstBytes[size];
    is_sound = ((((digits + 0x76 * kEachByte) | digits) & (0x80 * kEachByte)) | (cell.size() - size)) == 0;
    digits <<= (64 - 8 * size) & 63U;
    digits = ((digits * 10) + (digits >> 8U)) & 0x00FF00FF00FF00FFU;
    digits = ((digits * 100) + (digits >> 16U)) & 0x0000FFFF0000FFFFU;
    value = static_cast<std::uint32_t>((digits * 10000) + (digits >> 32U));
  }

  bool is_sound;
  std::uint32_t value;
};

// What the bytes of a cell that is not empty tell, all at once.
class ShortText {
 public:
  HWY_ATTR explicit ShortText(std::string_view cell) : cell_(cell) {
    namespace hn = hwy::HWY_NAMESPACE;
    const hn::FixedTag<std::int8_t, kLongestPlainId> tag;
    const auto bytes = hn::LoadU(tag, reinterpret_cast<const std::int8_t*>(cell.data()));
    const auto is = [&](char byte) { return hn::Eq(bytes, hn::Set(tag, byte)); };
    const auto bits = [&](auto mask) {
      return hn::BitsFromMask(tag, mask) & ((std::uint64_t{1} << std::min(cell.size(), kLongestPlainId)) - 1);
    };
    letters_ = bits(hn::AndNot(hn::Or(is('e'), is('E')), hn::Gt(bytes, hn::Set(tag, '?'))));
    // No number or date starts with a letter and has no space, so "item-5" is as plain as "item5".
    const std::int8_t lowest = (letters_ & 1U) != 0 ? '-' : '0';
    odd_ = bits(hn::Or(hn::Lt(bytes, hn::Set(tag, lowest)), hn::Or(is(':'), is('['))));
  }

  // True only of texts that are their own category in every version of the rule, unless they are missing.
  bool is_plain_id() const {
    if (odd_ != 0 || cell_.size() > kLongestPlainId) return false;
    if (cell_.size() > 5) return true;
    const std::uint64_t small = (first_word(cell_) | (0x20 * kEachByte)) & kFirstBytes[cell_.size()];
    return small != word_of("true") && small != word_of("false") && small != word_of("nan") &&
           small != word_of("nat");
  }

  // Of a plain id. The only numbers with a letter other than "e" are "inf" and "infinity".
  bool is_surely_no_number() const {
    return letters_ != 0 && ((first_word(cell_) & 0xFFFFU) | 0x2020U) != word_of("in");
  }

 private:
  std::string_view cell_;
  std::uint64_t letters_;  // A bit for each byte from "@" on, except for "e" and "E".
  std::uint64_t odd_;      // And for each that may be part of another spelling, or is beyond ASCII.
};

// A short text or an integer as a padded cell, which is how most typed ids can take the short cut.
std::optional<std::string_view> as_short_cell(const values::CellValue& value, std::array<char, 32>& room) {
  if (const auto* whole = std::get_if<std::int64_t>(&value))
    return std::string_view(room.data(), std::to_chars(room.begin(), room.end(), *whole).ptr);
  const auto* text = std::get_if<std::string_view>(&value);
  if (text == nullptr || text->size() > kLongestPlainId) return std::nullopt;
  return std::string_view(room.data(), text->copy(room.data(), text->size()));
}

// A list of objects is more likely a document than a bag.
void survey_list(std::string_view text, RuleVersion rule, ColumnSurvey& survey) {
  if (rule == RuleVersion::kFirst || !text.starts_with('[') ||
      values::trim_cell(text.substr(1)).starts_with('{'))
    return;
  values::BagItems items(text, ",", rule);
  if (!items.is_list()) return;
  const values::Number first =
      values::read_plain_number(std::get<std::string_view>(items.next().value_or(values::CellValue())));
  survey.add_list(first.value != std::trunc(first.value) &&
                  text.find_first_of("'\"") == std::string_view::npos);
}

}  // namespace

void ColumnReader::survey_value(const values::CellValue& value, const values::Number& number, Place place,
                                ColumnSurvey& survey) const {
  using enum values::Number::Kind;
  if (number.kind == kMissing) return;
  std::string room;
  if (!column_->is_id && number.kind != kText && number.kind != kBoolean)
    return survey.add_number(number, number.is_finite() ? "" : rule_->text(value, room), place);
  const std::uint64_t id = hash64(rule_->category(value, room), seed_);
  const std::string_view text = rule_->text(value, room);
  survey.add_text(id, text, place);
  survey_list(text, rule_->version(), survey);
}

bool ColumnReader::read_any_number(const values::CellValue& value, const values::Number& number, Place place,
                                   double& to, ColumnSurvey& survey) const {
  const bool is_there = number.is_finite() || number.kind == values::Number::Kind::kBoolean;
  to = is_there ? number.value : kNoNumber;
  if (column_->is_open) survey_value(value, number, place, survey);
  return column_->is_open || is_there || number.kind == values::Number::Kind::kMissing;
}

bool ColumnReader::read_any_id(const values::CellValue& value, Place place, std::uint64_t& to,
                               ColumnSurvey& survey) const {
  std::string room;
  const std::string_view category = rule_->category(value, room);
  to = hash64(category, seed_);
  if (category.empty()) return true;
  const bool is_rounded = rule_->is_rounded_id(value);
  if (!column_->is_open) return !is_rounded;
  if (is_rounded) survey.add_rounded(rule_->text(value, room), place);
  survey_value(value, rule_->number(value, style_), place, survey);
  return true;
}

bool ColumnReader::read_numbers(const RowRun& run, double* to, std::size_t stride,
                                ColumnSurvey& survey) const {
  const bool counts_numbers = !column_->is_open || !column_->is_id;
  std::uint64_t numbers = 0;
  const auto take = [&](std::size_t row, const values::Number& number) {
    if (!number.is_finite() || !counts_numbers)
      return read_any_number(run.value(row, position_), number, run.place(row), to[row * stride], survey);
    to[row * stride] = number.value;
    ++numbers;
    return true;
  };
  if (run.is_text(position_)) {
    const values::MissingTexts& missing = rule_->missing();
    const bool may_be_short = counts_numbers && !rule_->has_missing_numbers();
    const std::string_view* next = &run.cells[position_];
    for (std::size_t row = 0, rows = run.rows(), width = run.width; row < rows; ++row) {
      const std::string_view cell = next[row * width];
      const ShortNumber whole(cell);
      if (whole.is_sound && may_be_short && !missing.may_be_one(cell)) [[likely]] {
        // Empty cells come at random, and a branch on them would be guessed wrong.
        static constexpr std::array kByEmptiness{0.0, kNoNumber};
        to[row * stride] = static_cast<double>(whole.value) + kByEmptiness[cell.empty() ? 1 : 0];
        numbers += cell.empty() ? 0 : 1;
      } else if (!take(row, rule_->number_in_cell(cell, style_))) {
        return false;
      }
    }
  } else {
    for (std::size_t row = 0; row < run.rows(); ++row) {
      if (!take(row, rule_->number(run.value(row, position_), style_))) return false;
    }
  }
  if (column_->is_open) survey.add_numbers(numbers, to, stride, run.rows());
  return true;
}

[[gnu::flatten]] bool ColumnReader::read_ids(const RowRun& run, std::uint64_t* to, std::size_t stride,
                                             ColumnSurvey& survey) const {
  const values::MissingTexts& missing = rule_->missing();
  const std::uint64_t seed = seed_;
  const std::uint64_t missing_id = hash64("", seed);
  const bool is_open = column_->is_open;
  const bool is_id = column_->is_id;
  const auto take_short_cut = [&](std::size_t row, std::string_view cell) {
    if (cell.empty()) {
      to[row * stride] = missing_id;
      return true;
    }
    const ShortText text(cell);
    if (!text.is_plain_id() || missing.has(cell) || missing.has_for_numbers(cell)) [[unlikely]]
      return false;
    const std::uint64_t id = to[row * stride] = XXH3_64bits_withSeed(cell.data(), cell.size(), seed);
    if (!is_open) return true;
    if (is_id || text.is_surely_no_number()) [[likely]] {
      survey.add_text(id, cell, run.place(row));
    } else {
      survey_value(cell, rule_->number_in_cell(cell, style_), run.place(row), survey);
    }
    return true;
  };
  if (run.is_text(position_)) {
    const std::string_view* next = &run.cells[position_];
    for (std::size_t row = 0, rows = run.rows(), width = run.width; row < rows; ++row) {
      const std::string_view cell = next[row * width];
      if (!take_short_cut(row, cell) && !read_any_id(cell, run.place(row), to[row * stride], survey))
        return false;
    }
    return true;
  }
  // A wide load of bytes that have just been stored would stall, so each cell is copied a row ahead.
  std::array<std::array<char, 32>, 2> rooms{};
  std::array<std::optional<std::string_view>, 2> cells;
  for (std::size_t next = 0; next <= run.rows(); ++next) {
    if (next < run.rows()) cells[next % 2] = as_short_cell(run.value(next, position_), rooms[next % 2]);
    if (next == 0) continue;
    const std::size_t row = next - 1;
    const std::optional<std::string_view>& cell = cells[row % 2];
    if (!(cell && take_short_cut(row, *cell)) &&
        !read_any_id(run.value(row, position_), run.place(row), to[row * stride], survey))
      return false;
  }
  return true;
}

}  // namespace lockstep::data::schema
