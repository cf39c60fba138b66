#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "data/formats/csv_records.h"
#include "data/formats/file_format.h"
#include "data/spec.h"
#include "data/values/cells.h"
#include "data/values/value.h"

namespace lockstep::data::formats {

inline constexpr std::size_t kMostColumns = 65536;

// libsvm's one column.
inline constexpr const char* kQueryId = "qid";

// What is known of a file before it is opened.
struct LayoutHints {
  std::optional<std::string> format;
  Dialect dialect;
  bool insists_on_separator = false;           // Otherwise the usual ones are tried after it.
  std::vector<std::string> columns;            // For a file with no header.
  std::vector<std::string> expected;           // Names that tell the header from a title.
  std::optional<std::string> optional_column;  // One of `columns` that the file may lack.
};

// How one file is written, as its first lines show.
struct FileLayout {
  // What one column shows about the decimal mark.
  struct MarkEvidence {
    std::uint64_t points = 0;  // Cells that are numbers only with a decimal point.
    std::uint64_t commas = 0;
    std::optional<std::pair<std::uint64_t, std::string>>
        unclear;  // The line and text of the first like 1,234.
  };

  std::string path;
  std::string format{kCsv};
  std::string encoding;  // As encoding_of() gives it.
  CsvDialect dialect;
  std::vector<std::string> names;  // The file's own columns, and then its folders' keys.
  std::vector<std::string> folder_values;
  std::uint64_t title_lines = 0;  // Those with text, above the header.
  std::uint64_t header_line = 0;  // 0 without a header.
  std::uint64_t lines_before_rows = 0;
  bool has_word_over_numbers = false;     // In some column, which shows that the first row is a header.
  std::vector<MarkEvidence> evidence;     // By column of a CSV file.
  values::NumberStyle style;              // See choose_style().
  std::vector<values::ColumnType> types;  // By column, where the format has them.

  bool is_table() const { return file_format(format).holds == InputKind::kTable; }
  Origin header() const { return {path, header_line}; }
  std::size_t own_columns() const { return names.size() - folder_values.size(); }
  values::ColumnType::Kind kind_at(std::size_t position) const {
    return position < types.size() ? types[position].kind : values::ColumnType::Kind::kCells;
  }
  // All that parsing needs.
  static auto fields(auto& self) {
    return std::tie(self.path, self.format, self.encoding, self.dialect, self.names, self.folder_values,
                    self.header_line, self.lines_before_rows, self.style.decimal, self.style.is_certain,
                    self.types);
  }
};

// Of the file alone, without its folders' keys.
FileLayout detect_layout(const std::string& path, const LayoutHints& hints);

// Tells the decimal mark from the cells at `positions`. Where they do not show it, it is `usual`; without
// that, a cell that could be read both ways is an error.
values::NumberStyle choose_style(const FileLayout& layout, const std::vector<std::size_t>& positions,
                                 std::optional<values::NumberStyle> usual, bool for_model);

}  // namespace lockstep::data::formats
