#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/formats/layout.h"
#include "data/formats/libsvm.h"
#include "data/formats/text_reader.h"
#include "data/row_error.h"
#include "data/rows/rows.h"
#include "data/rows/text_index.h"
#include "data/schema/column_reader.h"
#include "data/schema/columns.h"
#include "data/schema/inference.h"
#include "data/schema/labels.h"

namespace lockstep::data::rows {

inline constexpr const char* kMendOrSkip = "mend the row, or set data.bad_rows = \"skip\"";

// What to make of the rows of any file.
struct ReadPlan {
  std::vector<schema::Column> columns;
  schema::ValueRule rule;
  std::vector<schema::LabelCoder> coders;  // By task, once those are known.
  bool skip_bad_rows = false;
  bool keep_text = false;

  static auto fields(auto& self) {
    return std::tie(self.columns, self.rule, self.coders, self.skip_bad_rows, self.keep_text);
  }
};

// What some rows showed, beside their values.
struct Survey {
  std::vector<schema::ColumnSurvey> columns;  // Of those that are open.
  std::vector<schema::LabelSurvey> labels;    // By task.
  std::uint64_t skipped = 0;
  std::optional<RowError> first_skipped;
  std::optional<RowError> fault;  // What ended the reading.

  void merge(const Survey& later);
  static auto fields(auto& self) {
    return std::tie(self.columns, self.labels, self.skipped, self.first_skipped, self.fault);
  }
};

struct ParsedChunk {
  RowBlock rows;
  Survey survey;
  std::vector<std::string_view> copied;  // [rows, copied columns], within the chunk or `spare`.
  formats::SpareTexts spare;
  TextNotes texts;
  std::size_t vector_width = 0;  // Of the first vector in a column whose width is not known yet.
};

// By column, the texts in the chunks that a scan has parsed so far. It only saves work.
using TextCounts = std::vector<std::atomic<std::uint64_t>>;

// Parses the chunks of one file, on any thread.
class RowParser {
 public:
  using Cells = std::span<const std::string_view>;

  // `file` is the file's number in the places that it reports.
  RowParser(const ReadPlan& plan, const formats::FileLayout& layout, std::uint64_t file);

  // Of the columns that it reads, ascending.
  const std::vector<std::size_t>& positions() const { return positions_; }
  ParsedChunk parse(formats::Chunk& chunk, TextCounts* counts = nullptr) const;
  // Some rows of a table that is no file, by a plan with no label and no open column. It surveys no column.
  ParsedChunk parse_in_memory(const values::TypedColumns& columns, std::size_t first, std::size_t end) const;

 private:
  struct Feature {
    schema::ColumnReader reader;
    std::size_t index;  // In the plan.
    std::size_t slot;   // Among the columns of its role.
  };

  void parse_csv(formats::Chunk& chunk, ParsedChunk& out) const;
  void parse_json_lines(formats::Chunk& chunk, ParsedChunk& out) const;
  void parse_typed(const values::TypedColumns& columns, std::size_t first, std::size_t end,
                   std::uint64_t first_line, ParsedChunk& out) const;
  void parse_libsvm(const formats::Chunk& chunk, ParsedChunk& out) const;
  std::optional<RowError> add_entries(const formats::LibsvmLine& line, Place place, ParsedChunk& out) const;
  bool is_filler(Cells cells) const;
  // Adds rows of a table, up to a fault that ends the reading. Returns whether it goes on.
  bool add_rows(const schema::RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_all_or_none(const schema::RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_labels(const schema::RowRun& run, RowBlock& rows) const;
  bool add_feature(const Feature& feature, const schema::RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_extras(const schema::RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_extra(const Feature& feature, const values::CellValue& cell, Place place,
                                    ParsedChunk& out) const;
  std::optional<RowError> add_bag(const Feature& feature, const values::CellValue& cell, Place place,
                                  ParsedChunk& out) const;
  std::optional<RowError> add_sequence(const Feature& feature, const values::CellValue& cell, Place place,
                                       ParsedChunk& out) const;
  std::optional<RowError> add_item(const Feature& feature, const values::CellValue& item, Place place,
                                   ParsedChunk& out) const;
  std::optional<RowError> add_vector(const schema::Column& column, const values::CellValue& cell, Place place,
                                     ParsedChunk& out) const;
  std::optional<RowError> read_time(const schema::Column& column, const values::CellValue& cell, Place place,
                                    std::int64_t& time) const;
  std::optional<RowError> add_weight(const schema::Column& column, const values::CellValue& cell, Place place,
                                     RowBlock& rows) const;
  std::optional<RowError> check_indices(const schema::RowRun& run) const;
  std::optional<RowError> check_index(const schema::Column& column, const values::CellValue& cell,
                                      Place place) const;
  QuotedCell sighting(const values::CellValue& cell, Place place) const;
  void take_back(ParsedChunk& out) const;
  std::optional<RowError> read_label(std::size_t task, const values::CellValue& cell, Place place,
                                     schema::LabelKey& key) const;
  // Returns whether reading goes on.
  bool reject(RowError fault, Survey& survey) const;
  std::size_t count_of(schema::ColumnRole role) const;

  const ReadPlan& plan_;
  const formats::FileLayout& layout_;
  std::uint64_t file_;
  std::size_t numbers_;
  std::size_t categories_;
  std::size_t vector_elements_ = 0;
  bool is_event_log_ = false;
  std::vector<schema::ColumnReader> labels_;
  std::vector<const schema::Column*> bags_;  // Empty unless some are sequences.
  std::vector<Feature> features_;  // Numbers, categories, and columns that may turn out to be either.
  std::vector<Feature> extras_;
  std::vector<std::size_t> positions_;
  values::TypedColumns folder_keys_;  // By position.
};

}  // namespace lockstep::data::rows
