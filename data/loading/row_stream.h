#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/checks/id_sample.h"
#include "data/dataset.h"
#include "data/loading/load.h"
#include "data/rows/row_parser.h"
#include "data/values/value.h"

namespace lockstep::data::loading {

// Turns a run of rows into text, on any thread. `cells` is [rows, copied columns], trimmed, in UTF-8.
using RowWork = std::function<std::string(const Samples& rows, std::span<const std::string_view> cells)>;

// Reads every row of `paths` as the model with this schema does, but for the labels, in bounded memory and
// without the cache. Runs of rows are parsed and worked on by all cores; `write` gets their texts in order,
// one at a time. A bad row is thrown once all the rows before it are written. Returns the count of rows.
// With `drop_known`, it first refuses misspelt ids.
std::uint64_t stream_rows(const Schema& schema, const std::vector<std::string>& paths,
                          const std::vector<std::string>& copied_columns, const RowWork& work,
                          const std::function<void(std::string_view)>& write,
                          const ReadProgress& progress = {},
                          const data::checks::DropKnownIds& drop_known = {});

// A table in memory. It is read as a file's rows are, with a decimal point. An error's line is the row,
// from 1.
struct TypedTable {
  std::vector<std::string> names;
  std::vector<data::values::ColumnType> types;
  data::values::TypedColumns columns;
  std::size_t rows = 0;
};

// Reads tables that have the same columns as one, from any thread. The schema must outlive it.
class TableReader {
 public:
  TableReader(const Schema& schema, const TypedTable& like, bool keep_text = false);
  TableReader(const TableReader&) = delete;
  TableReader& operator=(const TableReader&) = delete;

  bool fits(const TypedTable& table) const;
  std::shared_ptr<const Samples> read(const TypedTable& table) const { return read(table, 0, table.rows); }
  std::shared_ptr<const Samples> read(const TypedTable& table, std::size_t first, std::size_t end) const;
  rows::ParsedChunk parse(const TypedTable& table, std::size_t first, std::size_t end) const;

 private:
  const Schema& schema_;
  formats::FileLayout layout_;
  rows::ReadPlan plan_;
  rows::RowParser parser_;
};

// The samples of texts, [rows, names].
std::shared_ptr<const Samples> samples_of_cells(const Schema& schema, std::span<const std::string> names,
                                                std::span<const std::string_view> cells);

UserHistories histories_of_columns(const Schema& schema, const TypedTable& table);

// A schema with which stream_rows() reads only the items of an event log's model. The files have that column,
// or are one item to a line.
Schema schema_of_items(const Schema& schema, const std::vector<std::string>& paths);

// These throw if the first rows have a column of ids that the model knows in another spelling.
void refuse_misspelt_ids(const Schema& schema, const std::vector<std::string>& paths,
                         const data::checks::DropKnownIds& drop_known);
void refuse_misspelt_ids(const Schema& schema, const TypedTable& table,
                         const data::checks::DropKnownIds& drop_known);

}  // namespace lockstep::data::loading
