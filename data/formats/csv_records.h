#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/error.h"

namespace lockstep::data::formats {

// Cells are read a vector at a time, so this many bytes from each one's start must be there to be read.
inline constexpr std::size_t kCellPadding = 16;

// Cells that are not in their file as they are read. Its texts never move.
using SpareTexts = std::deque<std::string>;

struct CsvDialect {
  std::string separator = ",";
  char quote = '"';             // Either may be 0, for none.
  char escape = 0;              // It acts inside quotes, or everywhere if there are none.
  bool is_quote_given = false;  // A mark that the job gives is not doubted.
  bool is_escape_given = false;
  bool is_aligned = false;  // Whether a run of spaces is one separator, and those at the ends of a line none.

  static auto fields(auto& self) {
    return std::tie(self.separator, self.quote, self.escape, self.is_quote_given, self.is_escape_given,
                    self.is_aligned);
  }
};

// Splits text that ends in '\n' into records of trimmed cells, as RFC 4180 says. A quote is special only at
// the start of a cell.
class CsvRecords {
 public:
  CsvRecords(std::string_view text, CsvDialect dialect, SpareTexts& spare, std::uint64_t first_line = 1)
      : at_(text.begin()),
        end_(text.end()),
        dialect_(std::move(dialect)),
        spare_(spare),
        next_line_(first_line) {}

  // False at the end, or at a fault.
  bool next();

  std::span<const std::string_view> cells() const { return {cells_.data() + kept_, size_ - kept_}; }
  // Adds the record's cells to those that are kept, which otherwise the next one's replace.
  void keep() { kept_ = size_; }
  std::span<const std::string_view> kept() const { return {cells_.data(), kept_}; }
  void drop_kept() { kept_ = size_ = 0; }
  // Where the record starts.
  std::uint64_t line() const { return line_; }
  std::uint64_t next_line() const { return next_line_; }
  // After it, nobody can tell where the next record starts. It names a line, and no file.
  const std::optional<Error>& fault() const { return fault_; }

  // Whether the record's lines would each be a row of `width` cells, were its quotes plain text.
  bool may_be_rows(std::size_t width) const;
  // What to set if quotes are why the record is wrong. Empty if it has none.
  std::string quoting_remedy() const;

 private:
  bool take_plain_record();
  void add_cell(std::string_view cell);
  void add_unescaped(std::string_view cell);
  const char* cell_end(const char* from) const;
  const char* take_unquoted(const char* start);
  const char* take_quoted(const char* quote);

  const char* start_ = nullptr;
  const char* at_;
  const char* end_;
  CsvDialect dialect_;
  SpareTexts& spare_;
  std::uint64_t line_ = 0;
  std::uint64_t next_line_;
  std::optional<Error> fault_;
  std::vector<std::string_view> cells_;  // Only the first `size_` count.
  std::size_t size_ = 0;
  std::size_t kept_ = 0;
};

// The size of the longest prefix of `text` that is whole records.
std::size_t whole_records(std::string_view text, const CsvDialect& dialect);
std::uint64_t count_lines(std::string_view text);
// `text` starts with that record.
Error unclosed_quote(Origin where, std::string_view text, const CsvDialect& dialect);

}  // namespace lockstep::data::formats
