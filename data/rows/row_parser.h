#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/formats/layout.h"
#include "data/formats/text_reader.h"
#include "data/row_error.h"
#include "data/rows/rows.h"
#include "data/rows/text_index.h"
#include "data/schema/column_reader.h"
#include "data/schema/columns.h"
#include "data/schema/inference.h"
#include "data/schema/labels.h"

namespace lockstep::data {

struct LibsvmLine;

// What to make of the rows of any file.
struct ReadPlan {
  std::vector<Column> columns;
  ValueRule rule;
  std::optional<LabelCoder> coder;  // Once the task is known.
  bool skip_bad_rows = false;
  bool keep_text = false;

  static auto fields(auto& self) {
    return std::tie(self.columns, self.rule, self.coder, self.skip_bad_rows, self.keep_text);
  }
};

// What some rows showed, beside their values.
struct Survey {
  std::vector<ColumnSurvey> columns;  // Of those that are open.
  LabelSurvey labels;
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
  SpareTexts spare;
  TextNotes texts;
};

// By column, the texts in the chunks that a scan has parsed so far. It only saves work.
using TextCounts = std::vector<std::atomic<std::uint64_t>>;

// Parses the chunks of one file, on any thread.
class RowParser {
 public:
  using Cells = std::span<const std::string_view>;

  // `file` is the file's number in the places that it reports.
  RowParser(const ReadPlan& plan, const FileLayout& layout, std::uint64_t file);

  // Of the columns that it reads, ascending.
  const std::vector<std::size_t>& positions() const { return positions_; }
  ParsedChunk parse(Chunk& chunk, TextCounts* counts = nullptr) const;

 private:
  struct Feature {
    ColumnReader reader;
    std::size_t index;  // In the plan.
    std::size_t slot;   // Among the columns of its role.
  };

  void parse_csv(Chunk& chunk, ParsedChunk& out) const;
  void parse_json_lines(Chunk& chunk, ParsedChunk& out) const;
  void parse_typed(const Chunk& chunk, ParsedChunk& out) const;
  void parse_libsvm(const Chunk& chunk, ParsedChunk& out) const;
  std::optional<RowError> add_entries(const LibsvmLine& line, Place place, ParsedChunk& out) const;
  bool is_filler(Cells cells) const;
  // Adds rows of a table, up to a fault that ends the reading. Returns whether it goes on.
  bool add_rows(const RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_all_or_none(const RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_labels(const RowRun& run, RowBlock& rows) const;
  bool add_feature(const Feature& feature, const RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_extras(const RowRun& run, ParsedChunk& out) const;
  std::optional<RowError> add_extra(const Feature& feature, const CellValue& cell, Place place,
                                    ParsedChunk& out) const;
  std::optional<RowError> add_bag(const Feature& feature, const CellValue& cell, Place place,
                                  ParsedChunk& out) const;
  std::optional<RowError> add_weight(const Column& column, const CellValue& cell, Place place,
                                     RowBlock& rows) const;
  QuotedCell sighting(const CellValue& cell, Place place) const;
  void take_back(ParsedChunk& out) const;
  std::optional<RowError> read_label(const CellValue& cell, Place place, LabelKey& key) const;
  // Returns whether reading goes on.
  bool reject(RowError fault, Survey& survey) const;
  std::size_t count_of(ColumnRole role) const;

  const ReadPlan& plan_;
  const FileLayout& layout_;
  std::uint64_t file_;
  std::size_t numbers_;
  std::size_t categories_;
  const Column* label_ = nullptr;
  std::size_t label_position_ = 0;
  std::vector<Feature> features_;  // Numbers, categories, and columns that may turn out to be either.
  std::vector<Feature> extras_;
  std::vector<std::size_t> positions_;
  TypedColumns folder_keys_;  // By position.
};

}  // namespace lockstep::data
