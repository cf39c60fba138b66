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
#include "data/values/bag_items.h"
#include "data/values/spelling.h"

namespace lockstep::data::rows {
namespace {

constexpr const char* kMendOrSkip = "mend the row, or set data.bad_rows = \"skip\"";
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
  labels.merge(later.labels);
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
  const auto label = std::ranges::find(plan.columns, schema::ColumnRole::kLabel, &schema::Column::role);
  if (label != plan.columns.end()) label_ = &*label;
  const auto positions = layout.is_table() ? schema::find_columns(plan.columns, layout)
                                           : std::vector<std::optional<std::size_t>>(plan.columns.size(), 0);
  std::map<schema::ColumnRole, std::size_t> slots;
  for (std::size_t index = 0; index < positions.size(); ++index) {
    const schema::Column& column = plan.columns[index];
    const std::optional<std::size_t> position = positions[index];
    if (!position) continue;
    positions_.push_back(*position);
    if (&column == label_) {
      label_position_ = *position;
    } else {
      const Feature feature{{column, *position, plan.rule, layout.style}, index, slots[column.role]++};
      const bool is_plain =
          column.role == schema::ColumnRole::kNumber || column.role == schema::ColumnRole::kCategory;
      if (is_plain || column.is_open) features_.push_back(feature);
      if (!is_plain && column.role != schema::ColumnRole::kIgnored) extras_.push_back(feature);
    }
  }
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
  std::vector<schema::ColumnSurvey>& columns = out.survey.columns;
  const std::size_t shared = counts == nullptr ? 0 : columns.size();
  for (std::size_t index = 0; index < shared; ++index) columns[index].expect_texts((*counts)[index]);
  if (chunk.text.empty()) {
    parse_typed(chunk, out);
  } else if (layout_.format == formats::kCsv) {
    parse_csv(chunk, out);
  } else if (layout_.format == formats::kJsonLines) {
    parse_json_lines(chunk, out);
  } else {
    parse_libsvm(chunk, out);
  }
  for (std::size_t index = 0; index < shared; ++index) (*counts)[index] += columns[index].texts();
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

std::optional<RowError> RowParser::read_label(const values::CellValue& cell, Place place,
                                              schema::LabelKey& key) const {
  if (label_ == nullptr) return std::nullopt;
  const values::Number number = plan_.rule.number(cell, layout_.style);
  std::string room;
  const bool is_missing = !number.is_finite() && plan_.rule.category(cell, room).empty();
  const std::string_view text = number.is_finite() ? "" : plan_.rule.text(cell, room);
  if (is_missing && !plan_.rule.missing().has_for_numbers(text)) {  // "None" may well be a class.
    return RowError{
        place,
        text.empty() ? "the label is empty" : fmt::format("the label {} means no value", quoted_text(text)),
        kMendOrSkip};
  }
  if (number.kind == values::Number::Kind::kInfinite || number.kind == values::Number::Kind::kUnclear)
    return schema::number_fault(*label_, sighting(cell, place));
  key = schema::label_key(number, text);
  if (plan_.coder && !plan_.coder->code(key)) return plan_.coder->unknown(sighting(cell, place));
  return std::nullopt;
}

// Returns false if the column's role is settled, and a cell does not fit it.
bool RowParser::add_feature(const Feature& feature, const schema::RowRun& run, ParsedChunk& out) const {
  const schema::ColumnReader& reader = feature.reader;
  schema::ColumnSurvey& survey = out.survey.columns[feature.index];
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

std::optional<RowError> RowParser::add_bag(const Feature& feature, const values::CellValue& cell, Place place,
                                           ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  values::BagItems items(cell, column.divider, plan_.rule.version());
  std::string weighted_room;
  std::string room;
  while (std::optional<values::CellValue> item = items.next()) {
    values::Number weight{values::Number::Kind::kFinite, 1};
    const std::string_view text = column.weight_divider.empty() ? "" : plan_.rule.text(*item, weighted_room);
    if (const std::size_t at = text.rfind(column.weight_divider);
        !text.empty() && at != std::string_view::npos) {
      weight = values::read_plain_number(values::trim_cell(text.substr(at + column.weight_divider.size())),
                                         layout_.style.decimal);
      item = text.substr(0, at);
    }
    if (!weight.is_finite()) {
      return RowError{place,
                      fmt::format("the weight of {} in column {} is not a finite number", quoted_text(text),
                                  quoted_text(column.name)),
                      kMendOrSkip};
    }
    const std::string_view category = plan_.rule.category(*item, room);
    if (category.empty()) continue;
    if (plan_.rule.is_rounded_id(*item)) return schema::rounded_id_fault(column, sighting(*item, place));
    out.rows.items.push_back(hash64(category, feature.reader.seed()));
    if (plan_.keep_text)
      out.texts.add({out.rows.items.back(), feature.index, place.line, category}, out.rows);
    out.rows.values.push_back(static_cast<float>(weight.value));
  }
  if (items.is_abridged()) {
    return RowError{
        place,
        fmt::format("a list in column {} has \"...\" in place of some items", quoted_text(column.name)),
        "save the arrays as lists, or the table as Parquet"};
  }
  out.rows.ends.push_back(static_cast<std::uint32_t>(out.rows.items.size()));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_weight(const schema::Column& column, const values::CellValue& cell,
                                              Place place, RowBlock& rows) const {
  const values::Number weight = plan_.rule.number(cell, layout_.style);
  if (weight.kind == values::Number::Kind::kUnclear)
    return schema::number_fault(column, sighting(cell, place));
  if ((!weight.is_finite() && weight.kind != values::Number::Kind::kBoolean) || weight.value < 0) {
    return RowError{place,
                    fmt::format("the weight {} in column {} is not a finite number of 0 or more",
                                quoted_text(sighting(cell, place).text), quoted_text(column.name)),
                    kMendOrSkip};
  }
  rows.weights.push_back(static_cast<float>(weight.value));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_extra(const Feature& feature, const values::CellValue& cell,
                                             Place place, ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  if (column.role == schema::ColumnRole::kBag) return add_bag(feature, cell, place, out);
  if (column.role == schema::ColumnRole::kWeight) return add_weight(column, cell, place, out.rows);
  std::string room;
  if (column.role == schema::ColumnRole::kCopied) {
    const std::string_view text = values::written(cell, plan_.rule.version(), room);
    out.copied.push_back(room.empty() ? text : out.spare.emplace_back(text));
    return std::nullopt;
  }
  if (plan_.rule.is_rounded_id(cell)) return schema::rounded_id_fault(column, sighting(cell, place));
  (column.role == schema::ColumnRole::kGroup ? out.rows.groups : out.rows.split_groups)
      .push_back(hash64(plan_.rule.category(cell, room), 0));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_extras(const schema::RowRun& run, ParsedChunk& out) const {
  for (std::size_t row = 0; !extras_.empty() && row < run.rows(); ++row) {
    for (const Feature& extra : extras_) {
      if (auto fault = add_extra(extra, run.value(row, extra.reader.position()), run.place(row), out))
        return fault;
    }
  }
  return std::nullopt;
}

// Removes what was added before a fault.
void RowParser::take_back(ParsedChunk& out) const {
  RowBlock& rows = out.rows;
  rows.labels.resize(label_ == nullptr ? 0 : rows.size);
  rows.numbers.resize(rows.size * numbers_);
  rows.ids.resize(rows.size * categories_);
  rows.ends.resize(rows.size * count_of(schema::ColumnRole::kBag));
  rows.items.resize(rows.ends.empty() ? 0 : rows.ends.back());
  rows.values.resize(rows.items.size());
  rows.weights.resize(rows.size * count_of(schema::ColumnRole::kWeight));
  rows.groups.resize(rows.size * count_of(schema::ColumnRole::kGroup));
  rows.split_groups.resize(rows.size * count_of(schema::ColumnRole::kSplit));
  out.copied.resize(rows.size * count_of(schema::ColumnRole::kCopied));
}

std::optional<RowError> RowParser::add_labels(const schema::RowRun& run, RowBlock& rows) const {
  std::array<std::optional<schema::LabelKey>, 10> digits;  // Most labels are one.
  for (std::size_t row = 0; label_ != nullptr && row < run.rows(); ++row) {
    const values::CellValue cell = run.value(row, label_position_);
    const auto* text = std::get_if<std::string_view>(&cell);
    const auto digit =
        text != nullptr && text->size() == 1 ? static_cast<std::size_t>(text->front() - '0') : digits.size();
    schema::LabelKey& key = rows.labels.emplace_back();
    if (digit < digits.size() && digits[digit].has_value()) {
      key = digits[digit].value_or(0);
      continue;
    }
    if (auto fault = read_label(cell, run.place(row), key)) return fault;
    if (digit < digits.size()) digits[digit] = key;
  }
  return std::nullopt;
}

// The fault is the right one only for a single row. Several are surveyed only once nothing can fail, because
// a survey cannot be taken back.
std::optional<RowError> RowParser::add_all_or_none(const schema::RowRun& run, ParsedChunk& out) const {
  RowBlock& rows = out.rows;
  if (auto fault = add_labels(run, rows)) return fault;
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
  if (auto fault = add_extras(run, out)) return fault;
  for (const Feature& feature : features_) {
    if (waits(feature)) add_feature(feature, run, out);
  }
  std::string room;
  for (std::size_t row = 0; label_ != nullptr && row < run.rows(); ++row) {
    out.survey.labels.add(rows.labels[rows.size + row],
                          plan_.rule.text(run.value(row, label_position_), room), run.place(row));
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
    return label_ != nullptr || cells.size() != layout_.own_columns();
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

void RowParser::parse_typed(const formats::Chunk& chunk, ParsedChunk& out) const {
  constexpr std::size_t kRunRows = 128;
  values::TypedColumns columns = folder_keys_;
  std::ranges::copy(chunk.typed, columns.begin());
  out.rows.numbers.reserve(chunk.typed_rows * numbers_);
  out.rows.ids.reserve(chunk.typed_rows * categories_);
  std::vector<std::uint64_t> lines;
  for (std::size_t first = 0; first < chunk.typed_rows && !out.survey.fault; first += kRunRows) {
    lines.resize(std::min(kRunRows, chunk.typed_rows - first));
    std::iota(lines.begin(), lines.end(), chunk.first_line + first);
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
  if (auto fault = read_label(line.label, place, key)) return fault;
  if (!extras_.empty() && line.query.empty()) return RowError{place, "the line has no qid", kMendOrSkip};
  for (const Feature& groups : extras_) add_extra(groups, line.query, place, out);
  for (const auto& [index, value] : line.entries) {
    out.rows.items.push_back(index);
    out.rows.values.push_back(value);
  }
  out.rows.ends.push_back(static_cast<std::uint32_t>(out.rows.items.size()));
  ++out.rows.size;
  if (label_ == nullptr) return std::nullopt;
  out.rows.labels.push_back(key);
  out.survey.labels.add(key, line.label, place);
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
