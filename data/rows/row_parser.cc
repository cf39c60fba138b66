#include "data/rows/row_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "base/hash.h"
#include "base/text.h"
#include "data/formats/json_lines.h"
#include "data/formats/libsvm.h"
#include "data/values/spelling.h"

namespace lockstep::data::rows {
namespace {

constexpr std::size_t kRunCells = 1280;  // They stay in the first cache.

class SameInEveryRow final : public values::TypedColumn {
 public:
  explicit SameInEveryRow(std::string_view value) : value_(value) {}
  values::CellValue at(std::size_t /*row*/) const override { return value_; }

 private:
  std::string_view value_;
};

}  // namespace

void Survey::merge(const Survey& later) {
  columns.resize(later.columns.size());
  for (std::size_t index = 0; index < columns.size(); ++index) columns[index].merge(later.columns[index]);
  labels.resize(std::max(labels.size(), later.labels.size()));
  for (std::size_t task = 0; task < later.labels.size(); ++task) labels[task].merge(later.labels[task]);
  skipped += later.skipped;
  keep_earlier(first_skipped, later.first_skipped);
  keep_earlier(fault, later.fault);
}

RowParser::RowParser(const ReadPlan& plan, const formats::FileLayout& layout, std::uint64_t file)
    : plan_(plan),
      layout_(layout),
      file_(file),
      numbers_(count_of(schema::ColumnRole::kNumber)),
      categories_(count_of(schema::ColumnRole::kCategory)) {
  const auto positions = layout.is_table() ? schema::find_columns(plan.columns, layout)
                                           : std::vector<std::optional<std::size_t>>(plan.columns.size(), 0);
  std::map<schema::ColumnRole, std::size_t> slots;
  for (std::size_t index = 0; index < positions.size(); ++index) {
    const schema::Column& column = plan.columns[index];
    const std::optional<std::size_t> position = positions[index];
    if (!position) continue;
    positions_.push_back(*position);
    is_event_log_ = is_event_log_ || (column.is_required && column.role == schema::ColumnRole::kCategory);
    if (column.role == schema::ColumnRole::kBag) bags_.push_back(&column);
    if (column.role == schema::ColumnRole::kVector) vector_elements_ += column.length;
    if (column.role == schema::ColumnRole::kLabel) {
      labels_.emplace_back(column, *position, plan.rule, layout.style);
    } else {
      const Feature feature{{column, *position, plan.rule, layout.style}, index, slots[column.role]++};
      const bool is_plain =
          column.role == schema::ColumnRole::kNumber || column.role == schema::ColumnRole::kCategory;
      if (is_plain || column.is_open) features_.push_back(feature);
      if (!is_plain && column.role != schema::ColumnRole::kIgnored) extras_.push_back(feature);
    }
  }
  if (std::ranges::all_of(bags_, &std::string::empty, &schema::Column::sequence)) bags_.clear();
  folder_keys_.resize(layout.own_columns());
  for (const std::string& value : layout.folder_values)
    folder_keys_.push_back(std::make_shared<SameInEveryRow>(value));
  std::ranges::sort(positions_);
  positions_.erase(std::ranges::unique(positions_).begin(), positions_.end());
}

std::size_t RowParser::count_of(schema::ColumnRole role) const {
  return static_cast<std::size_t>(std::ranges::count(plan_.columns, role, &schema::Column::role));
}

ParsedChunk RowParser::parse(formats::Chunk& chunk, TextCounts* counts) const {
  ParsedChunk out;
  out.survey.columns.resize(plan_.columns.size());
  out.survey.labels.resize(labels_.size());
  std::vector<schema::ColumnSurvey>& columns = out.survey.columns;
  const std::size_t shared = counts == nullptr ? 0 : columns.size();
  for (std::size_t index = 0; index < shared; ++index) columns[index].expect_texts((*counts)[index]);
  if (chunk.text.empty()) {
    values::TypedColumns typed = folder_keys_;
    std::ranges::copy(chunk.typed, typed.begin());
    parse_typed(typed, 0, chunk.typed_rows, chunk.first_line, out);
  } else if (layout_.format == formats::kCsv) {
    parse_csv(chunk, out);
  } else if (layout_.format == kJsonLines) {
    parse_json_lines(chunk, out);
  } else {
    parse_libsvm(chunk, out);
  }
  for (std::size_t index = 0; index < shared; ++index) (*counts)[index] += columns[index].texts();
  return out;
}

ParsedChunk RowParser::parse_in_memory(const values::TypedColumns& columns, std::size_t first,
                                       std::size_t end) const {
  ParsedChunk out;
  out.survey.columns.resize(1);
  parse_typed(columns, first, end, 1, out);
  return out;
}

bool RowParser::reject(RowError fault, Survey& survey) const {
  if (!plan_.skip_bad_rows) {
    survey.fault = std::move(fault);
  } else if (survey.skipped++ == 0) {
    survey.first_skipped = std::move(fault);
  }
  return plan_.skip_bad_rows;
}

QuotedCell RowParser::sighting(const values::CellValue& cell, Place place) const {
  std::string room;
  return {place, std::string(plan_.rule.text(cell, room))};
}

std::optional<RowError> RowParser::read_label(std::size_t task, const values::CellValue& cell, Place place,
                                              schema::LabelKey& key) const {
  const values::Number number = plan_.rule.number(cell, layout_.style);
  std::string room;
  const bool is_missing = !number.is_finite() && plan_.rule.category(cell, room).empty();
  const std::string_view text = number.is_finite() ? "" : plan_.rule.text(cell, room);
  if (is_missing && !plan_.rule.missing().has_for_numbers(text)) {  // "None" may well be a class.
    key = schema::kMissingLabel;
    if (labels_.size() > 1) return std::nullopt;
    return RowError{
        place,
        text.empty() ? "the label is empty" : fmt::format("the label {} means no value", quoted_text(text)),
        kMendOrSkip};
  }
  if (number.kind == values::Number::Kind::kInfinite || number.kind == values::Number::Kind::kUnclear)
    return schema::number_fault(labels_[task].column(), sighting(cell, place));
  key = schema::label_key(number, text);
  if (plan_.coders.empty() || plan_.coders[task].code(key)) return std::nullopt;
  RowError fault = plan_.coders[task].unknown(sighting(cell, place));
  if (labels_.size() > 1) fault.cause += ", in column " + quoted_text(labels_[task].column().name);
  return fault;
}

// Returns false if the column's role is settled, and a cell does not fit it.
bool RowParser::add_feature(const Feature& feature, const schema::RowRun& run, ParsedChunk& out) const {
  const schema::ColumnReader& reader = feature.reader;
  schema::ColumnSurvey& survey =
      out.survey.columns[reader.column().is_open ? feature.index : 0];  // Else it is not touched.
  RowBlock& rows = out.rows;
  if (reader.column().role == schema::ColumnRole::kNumber)
    return reader.read_numbers(run, &rows.numbers[rows.size * numbers_ + feature.slot], numbers_, survey);
  if (reader.column().role != schema::ColumnRole::kCategory) {
    std::uint64_t unused = 0;
    return reader.read_ids(run, &unused, 0, survey);
  }
  std::uint64_t* const ids = &rows.ids[rows.size * categories_ + feature.slot];
  if (!reader.read_ids(run, ids, categories_, survey)) return false;
  std::string room;
  for (std::size_t row = 0; plan_.keep_text && row < run.rows(); ++row) {
    if (out.texts.has(ids[row * categories_])) continue;
    out.texts.add({ids[row * categories_], feature.index, run.lines[row],
                   plan_.rule.category(run.value(row, reader.position()), room)},
                  rows);
  }
  return true;
}

// Removes what was added before a fault.
void RowParser::take_back(ParsedChunk& out) const {
  RowBlock& rows = out.rows;
  rows.labels.resize(rows.size * labels_.size());
  rows.numbers.resize(rows.size * numbers_);
  rows.ids.resize(rows.size * categories_);
  rows.ends.resize(rows.size * count_of(schema::ColumnRole::kBag));
  rows.items.resize(rows.ends.empty() ? 0 : rows.ends.back());
  rows.values.resize(rows.items.size());
  rows.weights.resize(rows.size * count_of(schema::ColumnRole::kWeight));
  rows.groups.resize(rows.size * count_of(schema::ColumnRole::kGroup));
  rows.split_groups.resize(rows.size * count_of(schema::ColumnRole::kSplit));
  rows.vectors.resize(rows.size * vector_elements_);
  rows.times.resize(rows.size * (count_of(schema::ColumnRole::kTime) + count_of(schema::ColumnRole::kOrder)));
  out.copied.resize(rows.size * count_of(schema::ColumnRole::kCopied));
}

std::optional<RowError> RowParser::add_labels(const schema::RowRun& run, RowBlock& rows) const {
  rows.labels.resize((rows.size + run.rows()) * labels_.size());
  for (std::size_t task = 0; task < labels_.size(); ++task) {
    std::array<std::optional<schema::LabelKey>, 10> digits;  // Most labels are one.
    for (std::size_t row = 0; row < run.rows(); ++row) {
      const values::CellValue cell = run.value(row, labels_[task].position());
      const auto* text = std::get_if<std::string_view>(&cell);
      const auto digit = text != nullptr && text->size() == 1 ? static_cast<std::size_t>(text->front() - '0')
                                                              : digits.size();
      schema::LabelKey& key = rows.labels[(rows.size + row) * labels_.size() + task];
      if (digit < digits.size() && digits[digit].has_value()) {
        key = digits[digit].value_or(0);
        continue;
      }
      if (auto fault = read_label(task, cell, run.place(row), key)) return fault;
      if (digit < digits.size()) digits[digit] = key;
    }
  }
  return std::nullopt;
}

// The fault is the right one only for a single row. Several are surveyed only once nothing can fail, because
// a survey cannot be taken back.
std::optional<RowError> RowParser::add_all_or_none(const schema::RowRun& run, ParsedChunk& out) const {
  RowBlock& rows = out.rows;
  if (auto fault = add_labels(run, rows)) return fault;
  if (auto fault = check_indices(run)) return fault;
  rows.numbers.resize((rows.size + run.rows()) * numbers_);
  rows.ids.resize((rows.size + run.rows()) * categories_);
  const auto waits = [&](const Feature& feature) {
    return run.rows() > 1 && feature.reader.column().is_open;
  };
  for (const Feature& feature : features_) {
    if (waits(feature) || add_feature(feature, run, out)) continue;
    const schema::Column& column = feature.reader.column();
    return (column.role == schema::ColumnRole::kNumber ? schema::number_fault : schema::rounded_id_fault)(
        column, sighting(run.value(0, feature.reader.position()), run.place(0)));
  }
  for (const Feature& feature : features_) {
    const schema::Column& column = feature.reader.column();
    for (std::size_t row = 0; column.is_required && row < run.rows(); ++row) {
      if (rows.ids[(rows.size + row) * categories_ + feature.slot] == hash64("", feature.reader.seed()))
        return RowError{run.place(row),
                        fmt::format("the event has no value in column {}", quoted_text(column.name)),
                        kMendOrSkip};
    }
  }
  if (auto fault = add_extras(run, out)) return fault;
  for (const Feature& feature : features_) {
    if (waits(feature)) add_feature(feature, run, out);
  }
  std::string room;
  for (std::size_t task = 0; task < labels_.size(); ++task) {
    for (std::size_t row = 0; row < run.rows(); ++row) {
      out.survey.labels[task].add(rows.labels[(rows.size + row) * labels_.size() + task],
                                  plan_.rule.text(run.value(row, labels_[task].position()), room),
                                  run.place(row));
    }
  }
  rows.size += run.rows();
  return std::nullopt;
}

bool RowParser::add_rows(const schema::RowRun& run, ParsedChunk& out) const {
  std::optional<RowError> fault = run.rows() == 0 ? std::nullopt : add_all_or_none(run, out);
  if (!fault) return true;
  take_back(out);
  if (run.rows() == 1) return reject(std::move(*fault), out.survey);
  for (std::size_t row = 0; row < run.rows(); ++row) {
    if (!add_rows(run.only(row), out)) return false;
  }
  return true;
}

// A blank row, or the header again where files were joined.
bool RowParser::is_filler(Cells cells) const {
  if (std::ranges::all_of(cells, &std::string_view::empty)) {
    // With no label to tell, a row of missing values needs its prediction.
    return !labels_.empty() || is_event_log_ || cells.size() != layout_.own_columns();
  }
  return layout_.header_line > 0 && cells.size() > 1 &&
         std::ranges::equal(cells, std::span(layout_.names).first(layout_.own_columns()));
}

void RowParser::parse_csv(formats::Chunk& chunk, ParsedChunk& out) const {
  const std::size_t width = layout_.own_columns();
  const std::size_t most_rows =
      std::min<std::size_t>(formats::count_lines(chunk.text), chunk.text.size() / width);
  out.rows.numbers.reserve(most_rows * numbers_);
  out.rows.ids.reserve(most_rows * categories_);
  chunk.text.reserve(chunk.text.size() + formats::kCellPadding);
  formats::CsvRecords records(chunk.text, layout_.dialect, out.spare, chunk.first_line);
  std::vector<std::uint64_t> lines;
  const auto add_kept = [&] {
    const bool goes_on = add_rows({records.kept(), lines, width, file_, &folder_keys_}, out);
    records.drop_kept();
    lines.clear();
    return goes_on;
  };
  // These faults are never skipped, because nobody can tell which lines are rows.
  std::optional<Error> doubt;
  while (records.next()) {
    if (is_filler(records.cells())) continue;
    if (records.may_be_rows(width)) {
      doubt = bad_input(
          {"", records.line()},
          fmt::format(
              "quotes join this line and the next {} into one row, but each looks like a row of its own",
              with_commas(records.next_line() - records.line() - 1)),
          R"(set data.quote = "" if quotes are plain text, or data.quote = '"' if it is one row)");
      break;
    }
    if (const std::size_t cells = records.cells().size(); cells != width) {
      const std::string cause =
          fmt::format("the row has {}, but there are {}", counted(cells, "cell"), counted(width, "column"));
      const std::string quoting = records.quoting_remedy();
      const RowError fault{
          {file_, records.line()}, cause, kMendOrSkip + (quoting.empty() ? "" : "; or " + quoting)};
      if (!add_kept() || !reject(fault, out.survey)) return;
      continue;
    }
    records.keep();
    lines.push_back(records.line());
    if (records.kept().size() >= kRunCells && !add_kept()) return;
  }
  if (!doubt) doubt = records.fault();
  if (add_kept() && doubt) out.survey.fault = {{file_, doubt->where().line}, doubt->cause(), doubt->remedy()};
}

void RowParser::parse_json_lines(formats::Chunk& chunk, ParsedChunk& out) const {
  const std::size_t width = layout_.own_columns();
  formats::JsonRecords records(chunk.text, std::span(layout_.names).first(width), out.spare);
  std::vector<std::string_view> cells(kRunCells + width);
  std::vector<std::uint64_t> lines;
  const auto add_cut = [&] {
    const bool goes_on =
        add_rows({std::span(cells).first(lines.size() * width), lines, width, file_, &folder_keys_}, out);
    lines.clear();
    return goes_on;
  };
  std::string_view text = chunk.text;
  for (std::uint64_t number = chunk.first_line; !text.empty(); ++number) {
    const std::string_view line = values::trim_cell(formats::take_line(text));
    if (line.empty()) continue;
    if (const auto problem = records.cut(line, std::span(cells).subspan(lines.size() * width, width))) {
      if (!add_cut() || !reject({{file_, number}, *problem, kMendOrSkip}, out.survey)) return;
      continue;
    }
    lines.push_back(number);
    if (lines.size() * width >= kRunCells && !add_cut()) return;
  }
  add_cut();
}

void RowParser::parse_typed(const values::TypedColumns& columns, std::size_t first, std::size_t end,
                            std::uint64_t first_line, ParsedChunk& out) const {
  constexpr std::size_t kRunRows = 128;
  out.rows.numbers.reserve((end - first) * numbers_);
  out.rows.ids.reserve((end - first) * categories_);
  std::vector<std::uint64_t> lines;
  for (; first < end && !out.survey.fault; first += kRunRows) {
    lines.resize(std::min(kRunRows, end - first));
    std::iota(lines.begin(), lines.end(), first_line + first);
    try {
      add_rows({{}, lines, 0, file_, &columns, first}, out);
    } catch (const Error& damage) {
      take_back(out);
      out.survey.fault = {{file_, lines[0]}, damage.cause(), damage.remedy()};
    }
  }
}

std::optional<RowError> RowParser::add_entries(const formats::LibsvmLine& line, Place place,
                                               ParsedChunk& out) const {
  schema::LabelKey key = 0;
  if (auto fault = labels_.empty() ? std::nullopt : read_label(0, line.label, place, key)) return fault;
  if (!extras_.empty() && line.query.empty()) return RowError{place, "the line has no qid", kMendOrSkip};
  for (const Feature& groups : extras_) add_extra(groups, line.query, place, out);
  for (const auto& [index, value] : line.entries) {
    out.rows.items.push_back(index);
    out.rows.values.push_back(value);
  }
  out.rows.ends.push_back(static_cast<std::uint32_t>(out.rows.items.size()));
  ++out.rows.size;
  if (labels_.empty()) return std::nullopt;
  out.rows.labels.push_back(key);
  out.survey.labels[0].add(key, line.label, place);
  return std::nullopt;
}

void RowParser::parse_libsvm(const formats::Chunk& chunk, ParsedChunk& out) const {
  formats::LibsvmLine line{.has_fields = layout_.format == formats::kLibffm};
  std::string_view text = chunk.text;
  for (Place place{file_, chunk.first_line}; !text.empty(); ++place.line) {
    const auto problem = line.parse(formats::take_line(text));
    if (line.is_blank) continue;
    auto fault = problem ? RowError{place, *problem, kMendOrSkip} : add_entries(line, place, out);
    if (fault && !reject(std::move(*fault), out.survey)) return;
  }
}

}  // namespace lockstep::data::rows
