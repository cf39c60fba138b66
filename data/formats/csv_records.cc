#include "data/formats/csv_records.h"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "data/values/cells.h"

namespace lockstep::data::formats {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

constexpr const char* kSetEscape = R"(if a backslash escapes a quote, set data.escape = "\\")";
constexpr const char* kSetNoQuote = R"(if quotes are plain text, set data.quote = "")";

// The quote that closes the one at `open`.
std::size_t closing_quote(std::string_view text, std::size_t open, const CsvDialect& dialect) {
  const std::array marks{dialect.quote, dialect.escape};
  for (std::size_t at = open + 1;; at += 2) {
    at = dialect.escape == 0 ? text.find(dialect.quote, at)
                             : text.find_first_of(marks.data(), at, marks.size());
    if (at == kNowhere) return at;
    if (text[at] == dialect.quote && (at + 1 == text.size() || text[at + 1] != dialect.quote)) return at;
  }
}

bool starts_cell(std::string_view text, std::size_t at, std::string_view separator) {
  for (text = text.substr(0, at); !text.empty() && !text.ends_with(separator); text.remove_suffix(1)) {
    if (text.back() != ' ') return text.back() == '\n';
  }
  return true;
}

// Whether an odd count of escapes comes before `at`.
bool is_escaped(std::string_view text, std::size_t at, char escape) {
  return (at - (text.substr(0, at).find_last_not_of(escape) + 1)) % 2 == 1;
}

bool has_backslashed_quote(std::string_view text, const CsvDialect& dialect) {
  return !dialect.is_escape_given && text.find(std::string{'\\', dialect.quote}) != kNowhere;
}

// The lowest bit that is set lies in the first byte of `word` that equals `wanted`.
std::uint64_t matches(std::uint64_t word, char wanted) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kOnes = 0x0101010101010101U;
  word ^= kOnes * static_cast<unsigned char>(wanted);
  return (word - kOnes) & ~word & (kOnes << 7U);
}

constexpr std::ptrdiff_t kMaskedBytes = 64;

// A bit for each of 64 bytes.
struct ByteMasks {
  std::uint64_t separators = 0;
  std::uint64_t line_ends = 0;
  std::uint64_t odd = 0;  // Quotes, and all that might be a space or a part of one.
};

HWY_ATTR inline ByteMasks masks_at(const char* text, char separator, char quote) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<std::int8_t, 16> tag;
  ByteMasks masks;
  HWY_UNROLL(4)
  for (std::size_t at = 0; at < kMaskedBytes; at += hn::MaxLanes(tag)) {
    const auto bytes = hn::LoadU(tag, reinterpret_cast<const std::int8_t*>(text + at));
    const auto odd = hn::Or(hn::Lt(bytes, hn::Set(tag, ' ' + 1)), hn::Eq(bytes, hn::Set(tag, quote)));
    masks.separators |= hn::BitsFromMask(tag, hn::Eq(bytes, hn::Set(tag, separator))) << at;
    masks.line_ends |= hn::BitsFromMask(tag, hn::Eq(bytes, hn::Set(tag, '\n'))) << at;
    masks.odd |= hn::BitsFromMask(tag, odd) << at;
  }
  return masks;
}

}  // namespace

inline void CsvRecords::add_cell(std::string_view cell) {
  if (size_ == cells_.size()) cells_.resize(2 * size_ + 1);
  // Even an empty one must point to bytes that can be read.
  cells_[size_++] = cell.empty() ? std::string_view(start_, start_) : cell;
}

// Most records have no cell to trim or unquote, and are cut from masks alone. Returns false for any other.
HWY_ATTR bool CsvRecords::take_plain_record() {
  std::size_t size = size_;
  const char* start = at_;
  std::uint64_t after_end = 1;  // These two are for the next block's first byte.
  std::uint64_t after_odd = 0;
  for (const char* block = at_; end_ - block >= kMaskedBytes; block += kMaskedBytes) {
    const ByteMasks masks = masks_at(block, dialect_.separator[0], dialect_.quote);
    const std::uint64_t in_record = masks.line_ends ^ (masks.line_ends - 1);
    std::uint64_t ends = (masks.separators | masks.line_ends) & in_record;
    const std::uint64_t odd = masks.odd & in_record & ~ends;
    if (((odd & (ends << 1U | after_end)) | (ends & (odd << 1U | after_odd))) != 0) return false;
    after_end = ends >> 63U;
    after_odd = odd >> 63U;
    if (cells_.size() < size + kMaskedBytes) cells_.resize(2 * size + kMaskedBytes);
    for (std::string_view* const cells = cells_.data(); ends != 0; ends &= ends - 1) {
      const char* const end = block + std::countr_zero(ends);
      cells[size++] = {start, end};
      start = end + 1;
    }
    if (masks.line_ends == 0) continue;
    size_ = size;
    at_ = start;
    ++next_line_;
    return true;
  }
  return false;
}

// An escape before any other character is plain text, as in \N.
void CsvRecords::add_unescaped(std::string_view cell) {
  const bool is_quoted = dialect_.quote != 0;
  const std::array marks{dialect_.escape, is_quoted ? dialect_.quote : dialect_.separator[0], '\n'};
  const std::string_view escapable(marks.data(), is_quoted ? 2 : 3);
  if ((dialect_.escape == 0 || cell.find(dialect_.escape) == kNowhere) &&
      cell.find(dialect_.quote) == kNowhere)
    return add_cell(values::trim_cell(cell));
  std::string& plain = spare_.emplace_back();
  plain.reserve(cell.size() + kCellPadding);
  for (std::size_t at = 0; at < cell.size(); ++at) {
    const bool escapes = (cell[at] == dialect_.escape || cell[at] == dialect_.quote) &&
                         at + 1 < cell.size() && escapable.find(cell[at + 1]) != kNowhere;
    plain += cell[escapes ? ++at : at];
  }
  add_cell(values::trim_cell(plain));
}

inline const char* CsvRecords::cell_end(const char* from) const {
  const std::string_view separator = dialect_.separator;
  for (std::uint64_t word = 0; separator.size() == 1 && end_ - from >= 8; from += 8) {
    std::memcpy(&word, from, sizeof word);
    const std::uint64_t found = matches(word, separator[0]) | matches(word, '\n');
    if (found != 0) return from + std::countr_zero(found) / 8;
  }
  while (*from != '\n' && !std::string_view(from, end_).starts_with(separator)) ++from;
  return from;
}

// These two return the cell's end.
const char* CsvRecords::take_unquoted(const char* start) {
  const char* end = cell_end(start);
  if (dialect_.quote != 0 || dialect_.escape == 0) {
    add_cell(values::trim_cell({start, end}));
    return end;
  }
  while (end + 1 < end_ &&
         is_escaped({start, end_}, static_cast<std::size_t>(end - start), dialect_.escape)) {
    next_line_ += *end == '\n' ? 1 : 0;
    end = cell_end(end + 1);
  }
  add_unescaped({start, end});
  return end;
}

// Null at a fault.
const char* CsvRecords::take_quoted(const char* quote) {
  const std::size_t close = closing_quote({quote, end_}, 0, dialect_);
  const char* const end = close == kNowhere ? nullptr : cell_end(quote + close + 1);
  const std::uint64_t lines = end == nullptr ? 0 : count_lines({quote, close});
  if (end != nullptr && values::trim_cell({quote + close + 1, end}).empty()) {
    add_unescaped({quote + 1, close - 1});
    next_line_ += lines;
    return end;
  }
  // Text follows, so either the quotes are part of the text, or the second one opens another row's cell.
  if (end == nullptr || lines > 0) {
    fault_ = unclosed_quote({"", next_line_}, {quote, end_}, dialect_);
  } else if (has_backslashed_quote({quote, close + 1}, dialect_)) {
    fault_ = bad_input({"", next_line_}, "a quote after a backslash seems to end a cell, but text follows it",
                       kSetEscape);
  } else {
    add_cell(values::trim_cell({quote, end}));
  }
  return fault_ ? nullptr : end;
}

bool CsvRecords::next() {
  if (at_ == end_ || fault_) return false;
  size_ = kept_;
  line_ = next_line_;
  start_ = at_;
  const std::string_view separator = dialect_.separator;
  if (separator.size() == 1 && !dialect_.is_aligned && (dialect_.quote != 0 || dialect_.escape == 0) &&
      take_plain_record())
    return true;
  const char* at = at_;
  for (;; at += separator.size()) {
    while (*at == ' ' && (dialect_.is_aligned || !std::string_view(at, end_).starts_with(separator))) ++at;
    if (dialect_.is_aligned && *at == '\n' && size_ > kept_) break;
    at = *at == dialect_.quote ? take_quoted(at) : take_unquoted(at);
    if (at == nullptr) return false;
    if (*at == '\n') break;
  }
  at_ = at + 1;
  ++next_line_;
  return true;
}

// Prose has commas, so its lines may have the right count of cells by chance. Rows also have their numbers
// one above the other.
bool CsvRecords::may_be_rows(std::size_t width) const {
  if (next_line_ == line_ + 1 || dialect_.is_quote_given || width < 2) return false;
  SpareTexts none;
  CsvRecords lines({start_, at_}, {dialect_.separator, 0}, none);
  std::vector<std::size_t> numbers(width);
  std::vector<std::size_t> texts(width);
  while (lines.next()) {
    if (lines.cells().size() == 1 && lines.cells()[0].empty()) continue;
    if (lines.cells().size() != width) return false;
    for (std::size_t at = 0; at < width; ++at) {
      if (const std::string_view cell = lines.cells()[at]; !cell.empty())
        ++(values::read_number(cell, {}).kind == values::Number::Kind::kText ? texts : numbers)[at];
    }
  }
  std::size_t aligned = 0;
  std::size_t mixed = 0;
  for (std::size_t at = 0; at < width; ++at) {
    aligned += numbers[at] > 1 && numbers[at] > 2 * texts[at] ? 1 : 0;
    mixed += numbers[at] > 0 && texts[at] > 0 && numbers[at] <= 2 * texts[at] ? 1 : 0;
  }
  return dialect_.separator == "\t" || aligned > mixed;
}

std::string CsvRecords::quoting_remedy() const {
  const std::string_view record(start_, at_);
  if (dialect_.is_quote_given && dialect_.quote == 0) return "";
  return has_backslashed_quote(record, dialect_)   ? kSetEscape
         : record.find(dialect_.quote) != kNowhere ? kSetNoQuote
                                                   : "";
}

std::size_t whole_records(std::string_view text, const CsvDialect& dialect) {
  if (dialect.quote == 0) {
    std::size_t end = text.rfind('\n');
    while (end != kNowhere && dialect.escape != 0 && is_escaped(text, end, dialect.escape))
      end = text.rfind('\n', end - 1);
    return end + 1;
  }
  std::size_t size = 0;
  for (std::size_t at = 0;;) {
    const std::size_t quote = text.find(dialect.quote, at);
    const std::size_t line_end = text.substr(at, quote - at).rfind('\n');
    if (line_end != kNowhere) size = at + line_end + 1;
    if (quote == kNowhere) return size;
    at = starts_cell(text, quote, dialect.separator) ? closing_quote(text, quote, dialect) : quote;
    if (at++ == kNowhere) return size;
  }
}

std::uint64_t count_lines(std::string_view text) {
  std::uint64_t count = 0;
  for (std::size_t at = text.find('\n'); at != kNowhere; at = text.find('\n', at + 1)) ++count;
  return count;
}

Error unclosed_quote(Origin where, std::string_view text, const CsvDialect& dialect) {
  return bad_input(
      std::move(where), "a quote opens here and is not closed",
      std::string("close it, and inside quotes write a quote twice; or ") +
          (has_backslashed_quote(text.substr(0, text.find('\n')), dialect) ? kSetEscape : kSetNoQuote));
}

}  // namespace lockstep::data::formats
