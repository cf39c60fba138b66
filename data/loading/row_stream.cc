#include "data/loading/row_stream.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "data/cache/histories.h"
#include "data/cache/sample_file.h"
#include "data/files/part_files.h"
#include "data/formats/chunks.h"
#include "data/rows/input.h"

namespace lockstep::data::loading {
namespace {

constexpr const char* kTableInMemory = "rows";

void add_copied_columns(const std::vector<std::string>& names, data::rows::InputFiles& input) {
  if (!names.empty() && !input.files.front().is_table())
    throw bad_input({input.paths.front()}, "it has no columns to copy, as it is not a table");
  for (const std::string& name : names)
    input.plan.columns.push_back({name, data::schema::ColumnRole::kCopied});
  // Before any row is written.
  for (const data::formats::FileLayout& file : input.files) {
    if (!names.empty()) data::schema::find_columns(input.plan.columns, file);
  }
}

class StridedTexts final : public data::values::TypedColumn {
 public:
  StridedTexts(std::span<const std::string_view> cells, std::size_t first, std::size_t stride)
      : cells_(cells), first_(first), stride_(stride) {}
  data::values::CellValue at(std::size_t row) const override { return cells_[first_ + row * stride_]; }

 private:
  std::span<const std::string_view> cells_;
  std::size_t first_;
  std::size_t stride_;
};

rows::ReadPlan plan_for_tables(const Schema& schema, bool keep_text) {
  if (schema.format != InputKind::kTable || schema.context > 0)
    throw bad_input({kTableInMemory}, "the model does not read a table's columns");
  return {data::schema::model_columns(schema, false),
          data::schema::ValueRule(schema.rule, schema.missing),
          {},
          false,
          keep_text};
}

void refuse_misspelt_in(const Schema& schema, const data::rows::InputFiles& input,
                        const data::checks::DropKnownIds& drop_known) {
  if (schema.refuses_misspelt_ids())
    data::checks::IdSample(schema, input.plan, input.files).refuse_misspelt(drop_known);
}

data::rows::InputFiles input_to_predict(const Schema& schema, const std::vector<std::string>& paths) {
  return data::rows::input_for(schema, data::files::files_to_read(paths), Labels::kIgnored,
                               data::rows::marks_of_model(schema));
}

}  // namespace

std::uint64_t stream_rows(const Schema& schema, const std::vector<std::string>& paths,
                          const std::vector<std::string>& copied_columns, const RowWork& work,
                          const std::function<void(std::string_view)>& write, const ReadProgress& progress,
                          const data::checks::DropKnownIds& drop_known) {
  data::rows::InputFiles input = input_to_predict(schema, paths);
  if (drop_known) refuse_misspelt_in(schema, input, drop_known);
  add_copied_columns(copied_columns, input);
  std::uint64_t rows = 0;
  for (std::uint64_t file = 0; file < input.files.size(); ++file) {
    if (const std::uint64_t lines = input.files[file].title_lines; lines > 0)
      log_line("warning: " + input.paths[file] + ": took " + counted(lines, "line") +
               " above the table for a title");
    const data::rows::RowParser parser(input.plan, input.files[file], file);
    std::optional<RowError> fault;
    const auto work_on = [&](data::formats::Chunk& chunk) -> data::formats::ChunkPipeline::Take {
      data::rows::ParsedChunk parsed = parser.parse(chunk);
      const std::size_t count = parsed.rows.size;
      std::string text =
          count == 0 ? ""
                     : work(*data::cache::samples_in_memory(std::move(parsed.rows), schema), parsed.copied);
      return [&, count, text = std::move(text), found = std::move(parsed.survey.fault)] {
        if (count > 0) write(text);
        rows += count;
        fault = found;
        return !fault;
      };
    };
    data::formats::ChunkPipeline pipeline(
        data::formats::ChunkSource::open(input.files[file], parser.positions(), schema.rule), file, work_on);
    while (!pipeline.is_done()) {
      pipeline.advance(data::rows::blocks_at_once());
      if (progress) {
        progress(input.paths[file],
                 (static_cast<double>(file) + pipeline.fraction()) / static_cast<double>(input.files.size()));
      }
    }
    if (!fault) fault = pipeline.fault();
    if (fault) throw bad_input(fault->place.origin(input.paths), fault->cause, fault->remedy);
  }
  if (rows == 0) throw bad_input({input.paths.front(), 1}, "the file has no rows of data");
  return rows;
}

TableReader::TableReader(const Schema& schema, const TypedTable& like, bool keep_text)
    : schema_(schema),
      layout_{.path = kTableInMemory, .names = like.names, .types = like.types},
      plan_(plan_for_tables(schema, keep_text)),
      parser_(plan_, layout_, 0) {}

bool TableReader::fits(const TypedTable& table) const {
  constexpr auto kKind = &values::ColumnType::kind;
  return table.names == layout_.names && std::ranges::equal(table.types, layout_.types, {}, kKind, kKind);
}

rows::ParsedChunk TableReader::parse(const TypedTable& table, std::size_t first, std::size_t end) const {
  rows::ParsedChunk parsed = parser_.parse_in_memory(table.columns, first, end);
  if (const std::optional<RowError>& fault = parsed.survey.fault)
    throw bad_input({layout_.path, fault->place.line}, fault->cause);
  return parsed;
}

std::shared_ptr<const Samples> TableReader::read(const TypedTable& table, std::size_t first,
                                                 std::size_t end) const {
  return data::cache::samples_in_memory(parse(table, first, end).rows, schema_);
}

std::shared_ptr<const Samples> samples_of_cells(const Schema& schema, std::span<const std::string> names,
                                                std::span<const std::string_view> cells) {
  require(!names.empty() && cells.size() % names.size() == 0, "cells are whole rows");
  TypedTable table{.names = {names.begin(), names.end()}, .rows = cells.size() / names.size()};
  for (std::size_t at = 0; at < names.size(); ++at)
    table.columns.push_back(std::make_shared<StridedTexts>(cells, at, names.size()));
  return TableReader(schema, table).read(table);
}

UserHistories histories_of_columns(const Schema& schema, const TypedTable& table) {
  const data::rows::ParsedChunk parsed = TableReader(schema, table, true).parse(table, 0, table.rows);
  data::cache::EventGrouper events(schema, "");
  events.add(parsed.rows, data::schema::model_columns(schema, false));
  constexpr auto kNone = data::cache::HistoryWriter::Targets::kNone;
  data::cache::HistoryWriter writer(schema, kNone, "");
  data::cache::write_whole_histories(events, {kTableInMemory}, kNone, writer);
  std::unordered_map<std::uint64_t, std::string> texts;
  for (const data::rows::NotedText& noted : parsed.texts.in(parsed.rows)) texts.emplace(noted.id, noted.text);
  return {writer.in_memory(), [texts = std::move(texts)](std::uint64_t user) { return texts.at(user); }};
}

Schema schema_of_items(const Schema& schema, const std::vector<std::string>& paths) {
  const std::string& item = schema.bags.at(0).name;
  Schema items{.categories = {item},
               .missing = schema.missing,
               .dialect = schema.dialect,
               .allows_unseen = schema.allows_unseen,
               .rule = schema.rule};
  if (paths.empty()) return items;
  const data::formats::FileLayout first =
      data::rows::detect_layouts({data::files::files_to_read(paths).at(0)},
                                 {.dialect = schema.dialect, .expected = {item}})
          .front();
  if (std::ranges::count(first.names, data::values::name_key(item), data::values::name_key) == 0)
    items.columns = first.own_columns() == 1 ? items.categories : schema.columns;
  return items;
}

void refuse_misspelt_ids(const Schema& schema, const std::vector<std::string>& paths,
                         const data::checks::DropKnownIds& drop_known) {
  if (!data::schema::id_columns(schema).empty())
    refuse_misspelt_in(schema, input_to_predict(schema, paths), drop_known);
}

void refuse_misspelt_ids(const Schema& schema, const TypedTable& table,
                         const data::checks::DropKnownIds& drop_known) {
  constexpr std::size_t kHeadRows = 16'384;
  if (!schema.refuses_misspelt_ids()) return;
  data::checks::IdSample sample(schema);
  sample.add(TableReader(schema, table, true).parse(table, 0, std::min(table.rows, kHeadRows)),
             kTableInMemory);
  sample.refuse_misspelt(drop_known);
}

}  // namespace lockstep::data::loading
