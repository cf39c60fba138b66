#include "data/formats/csv_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "base/text.h"

namespace lockstep::data::formats {
namespace {

constexpr std::size_t kRowsForSeparator = 100;
constexpr std::size_t kRowsForDecimal = 2000;

struct HeadRow {
  std::vector<std::string> cells;
  std::size_t filled = 0;
  std::uint64_t line = 0;
  std::uint64_t next_line = 0;
};

// The first rows that are not blank, as one separator would cut them.
struct HeadRows {
  std::vector<HeadRow> rows;
  std::size_t width = 0;     // The commonest.
  std::size_t agreeing = 0;  // Rows of that width.
  std::optional<Error> fault;
};

HeadRows cut(std::string_view head, const CsvDialect& dialect, std::size_t most_rows) {
  HeadRows table;
  std::map<std::size_t, std::size_t> widths;
  SpareTexts spare;
  CsvRecords records(head, dialect, spare);
  while (table.rows.size() < most_rows && records.next()) {
    const auto cells = records.cells().first(std::min(records.cells().size(), kMostColumns + 1));
    const auto filled = cells.size() - static_cast<std::size_t>(std::ranges::count(cells, ""));
    if (filled == 0) continue;
    table.rows.push_back({{cells.begin(), cells.end()}, filled, records.line(), records.next_line()});
    if (cells.size() > 1 && ++widths[cells.size()] > table.agreeing) {
      table.width = cells.size();
      table.agreeing = widths[cells.size()];
    }
  }
  table.fault = records.fault();
  table.width = std::max<std::size_t>(table.width, 1);
  return table;
}

class NameSet {
 public:
  explicit NameSet(const std::vector<std::string>& names) {
    for (const std::string& name : names) keys_.insert(values::name_key(name));
    keys_.erase("");
  }
  std::size_t count_in(const HeadRow& row) const {
    return static_cast<std::size_t>(std::ranges::count_if(
        row.cells, [&](const std::string& cell) { return keys_.contains(values::name_key(cell)); }));
  }

 private:
  std::set<std::string> keys_;
};

CsvDialect choose_dialect(std::string_view head, const LayoutHints& hints) {
  const Dialect& given = hints.dialect;
  const auto dialect_with = [&](const std::string& separator) {
    const char quote = given.quote.value_or("\"")[0];
    const char escape = given.escape.value_or("")[0];
    return CsvDialect{separator, quote, escape == quote ? '\0' : escape, given.quote.has_value(),
                      given.escape.has_value()};
  };
  // Two spaces either have an empty cell between them, or line a column up.
  const auto tried = [&](const std::string& separator) {
    CsvDialect plain = dialect_with(separator);
    if (separator != " ") return plain;
    CsvDialect aligned = plain;
    aligned.is_aligned = true;
    const HeadRows as_plain = cut(head, plain, kRowsForSeparator);
    const HeadRows as_aligned = cut(head, aligned, kRowsForSeparator);
    return as_aligned.agreeing > as_plain.agreeing ||
                   (as_aligned.agreeing == as_plain.agreeing && as_aligned.width < as_plain.width)
               ? aligned
               : plain;
  };
  if (given.separator && hints.insists_on_separator) return tried(*given.separator);
  std::vector<std::string> separators{"\t", ";", ",", "|"};
  if (given.separator) separators.insert(separators.begin(), *given.separator);
  const NameSet expected(hints.expected);
  std::string best = separators.front();
  std::tuple<bool, bool, std::size_t, std::size_t> best_score;
  for (const std::string& separator : separators) {
    const HeadRows table = cut(head, tried(separator), kRowsForSeparator);
    const bool has_header = std::ranges::any_of(
        table.rows, [&](const HeadRow& row) { return row.cells.size() > 1 && expected.count_in(row) > 0; });
    const std::tuple score(table.width == hints.columns.size(), has_header, table.agreeing, table.width);
    if (score > best_score) {
      best = separator;
      best_score = score;
    }
  }
  return tried(best);
}

bool is_lone_text(const HeadRow& row, std::size_t width) {
  return width > 1 && row.filled == 1 && !row.cells[0].empty() &&
         !values::read_plain_number(row.cells[0]).is_finite();
}

// The first row that is no title. A full row is never passed over, and a row of several cells only on the
// way to an expected name.
std::size_t first_table_row(const HeadRows& table, const LayoutHints& hints) {
  const NameSet expected(hints.columns.empty() ? hints.expected : hints.columns);
  const std::size_t enough_names = hints.columns.size() / 2 + 1;
  for (std::size_t index = 0; index < table.rows.size(); ++index) {
    const HeadRow& row = table.rows[index];
    if (expected.count_in(row) >= enough_names && 2 * row.cells.size() > table.width) return index;
    if (row.cells.size() == table.width && 2 * row.filled > table.width && !row.cells[0].starts_with('#'))
      break;
  }
  // With no header below it, a line that has all its cells may be a row whose other values are missing.
  const auto found = std::ranges::find_if_not(table.rows, [&](const HeadRow& row) {
    return is_lone_text(row, table.width) && (hints.columns.empty() || row.cells.size() == 1);
  });
  return found == table.rows.end() ? 0 : static_cast<std::size_t>(found - table.rows.begin());
}

// Some programs end the header, or every row, with one separator more.
void match_trailing_separators(std::vector<std::string>& names, std::span<const HeadRow> rows) {
  if (rows.empty()) return;
  const std::size_t width = rows[0].cells.size();
  const auto fits = [&](const HeadRow& row) {
    const auto beyond = std::span(row.cells).subspan(std::min(names.size(), row.cells.size()));
    return row.cells.size() != width || std::ranges::all_of(beyond, &std::string::empty);
  };
  while (names.size() > width && names.back().empty()) names.pop_back();
  const auto alike = std::ranges::count(rows, width, [](const HeadRow& row) { return row.cells.size(); });
  const bool usual = alike > 1 && 2 * static_cast<std::size_t>(alike) > rows.size();
  if (names.size() < width && usual && std::ranges::all_of(rows, fits)) names.resize(width);
}

FileLayout::MarkEvidence weigh_marks(std::span<const HeadRow> rows, std::size_t position,
                                     std::string_view separator) {
  FileLayout::MarkEvidence evidence;
  std::size_t numbers = 0;
  std::size_t texts = 0;
  bool has_whole = false;
  static const values::MissingTexts missing(std::nullopt);
  for (const HeadRow& row : rows) {
    if (position >= row.cells.size() || missing.has(row.cells[position])) continue;
    const std::string& cell = row.cells[position];
    const values::Number point = values::read_number(cell, {'.', true});
    const values::Number comma = values::read_number(cell, {',', true});
    ++(point.is_finite() || comma.is_finite() ? numbers : texts);
    if (point.is_finite() != comma.is_finite()) ++(point.is_finite() ? evidence.points : evidence.commas);
    if (!point.is_finite() || !comma.is_finite()) continue;
    has_whole = has_whole || (point.value == comma.value && point.value != 0);
    if (point.value != comma.value && !evidence.unclear) evidence.unclear = {row.line, cell};
  }
  // 1.234 is what it seems, unless semicolons or whole numbers beside it hint at a thousands mark.
  const bool only_points = evidence.unclear && evidence.unclear->second.find(',') == std::string::npos;
  if (only_points && separator != ";" && !has_whole) evidence.unclear.reset();
  return numbers > texts ? evidence : FileLayout::MarkEvidence{};
}

bool is_word_over_numbers(const std::string& name, std::span<const HeadRow> rows, std::size_t position) {
  const auto is_number = [](const std::string& cell) { return values::read_plain_number(cell).is_finite(); };
  return !rows.empty() && !values::MissingTexts(std::nullopt).has(name) && !is_number(name) &&
         std::ranges::all_of(rows, [&](const HeadRow& row) {
           return position < row.cells.size() && is_number(row.cells[position]);
         });
}

std::vector<std::string> given_names(const LayoutHints& hints, std::size_t width) {
  std::vector<std::string> names = hints.columns;
  if (hints.optional_column && width + 1 == names.size()) {
    std::erase_if(names, [&](const std::string& name) {
      return values::name_key(name) == values::name_key(*hints.optional_column);
    });
  }
  return names;
}

void read_header(FileLayout& layout, const HeadRows& table, const LayoutHints& hints) {
  const std::size_t first = first_table_row(table, hints);
  const HeadRow& row = table.rows[first];
  if (row.cells.size() > kMostColumns) {
    throw bad_input({layout.path, row.line},
                    fmt::format("it has more than {} columns", with_commas(kMostColumns)),
                    "use the libsvm format");
  }
  const bool has_header =
      hints.columns.empty() || 2 * NameSet(hints.columns).count_in(row) > row.cells.size();
  const auto rows = std::span(table.rows).subspan(has_header ? first + 1 : first);
  layout.title_lines = first;
  layout.header_line = has_header ? row.line : 0;
  layout.lines_before_rows = (has_header ? row.next_line : row.line) - 1;
  layout.names = has_header ? row.cells : given_names(hints, table.width);
  match_trailing_separators(layout.names, rows);
  if (!has_header && layout.names.size() != table.width) {
    throw bad_input({layout.path, row.line},
                    fmt::format("its rows have {}, but data.columns has {}", counted(table.width, "cell"),
                                counted(hints.columns.size(), "name")),
                    "name every column, in order");
  }
  for (std::size_t position = 0; position < layout.names.size(); ++position) {
    layout.evidence.push_back(weigh_marks(rows, position, layout.dialect.separator));
    layout.has_word_over_numbers =
        layout.has_word_over_numbers || is_word_over_numbers(layout.names[position], rows, position);
  }
}

}  // namespace

void describe_csv(FileLayout& layout, std::string_view head, const LayoutHints& hints) {
  layout.dialect = choose_dialect(head, hints);
  const HeadRows table = cut(head, layout.dialect, kRowsForDecimal);
  if (table.rows.empty() && table.fault)
    throw bad_input({layout.path, table.fault->where().line}, table.fault->cause(), table.fault->remedy());
  if (table.rows.empty()) throw bad_input({layout.path, 1}, "every cell is empty");
  read_header(layout, table, hints);
}

}  // namespace lockstep::data::formats
