#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/formats/layout.h"
#include "data/rows/row_parser.h"

namespace lockstep::data::rows {

// How some files are to be read.
struct InputFiles {
  ReadPlan plan;
  std::vector<formats::FileLayout> files;
  std::vector<std::string> paths;
};

// What is known of the decimal mark of files that do not show it.
struct MarkHints {
  std::optional<char> given;
  std::optional<values::NumberStyle> usual;
  bool for_model = false;  // There is no job to mend.
};

// With the encoding that the rule implies, if none is given.
Dialect dialect_under(RuleVersion rule, Dialect given);

// With their folders' keys. Throws the fault of the first file that has one.
std::vector<formats::FileLayout> detect_layouts(const std::vector<std::string>& paths,
                                                const formats::LayoutHints& hints);
// A file format in which samples of this schema can be written.
std::string_view plainest_format(const Schema& schema);
// Throws unless all hold what a model with this schema reads: tables, libsvm or libffm.
void expect_format(std::span<const formats::FileLayout> files, const Schema& schema);
// Checks that each file has the columns, and tells its decimal mark. A file that does not show the mark
// takes that of the files before it.
void choose_styles(std::span<formats::FileLayout> files, std::span<const schema::Column> columns,
                   MarkHints marks);

// For files whose schema is settled. Weights and groups come with the labels, if any file has them.
InputFiles input_for(const Schema& schema, const std::vector<std::string>& paths, Labels labels,
                     const MarkHints& marks);
MarkHints marks_of_model(const Schema& schema);

}  // namespace lockstep::data::rows
