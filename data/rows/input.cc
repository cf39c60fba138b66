#include "data/rows/input.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <map>
#include <ranges>

#include "base/text.h"
#include "data/files/encoding.h"
#include "data/files/part_files.h"
#include "devices/thread_pool.h"

namespace lockstep::data::rows {
namespace {

bool any_has(std::span<const formats::FileLayout> files, const std::string& name) {
  return !name.empty() && std::ranges::any_of(files, [&](const formats::FileLayout& file) {
    return std::ranges::find(file.names, values::name_key(name), values::name_key) != file.names.end();
  });
}

bool may_hold_numbers(const schema::Column& column) {
  if (column.is_open) return !column.is_id;
  return column.role == schema::ColumnRole::kLabel || column.role == schema::ColumnRole::kNumber ||
         column.role == schema::ColumnRole::kWeight;
}

// A file of JSON Lines has no key for a column in which all its values are missing.
void share_json_columns(std::span<formats::FileLayout> files) {
  std::map<std::string, std::string> all;
  for (const formats::FileLayout& file : files) {
    if (file.format != kJsonLines) continue;
    for (const std::string& name : file.names) all.emplace(values::name_key(name), name);
  }
  for (formats::FileLayout& file : files) {
    if (file.format != kJsonLines || file.names.size() >= all.size()) continue;
    std::map<std::string, std::string> lacking = all;
    for (const std::string& name : file.names) lacking.erase(values::name_key(name));
    for (const auto& [key, name] : lacking) file.names.push_back(name);
  }
}

// The file's own column wins over a key of its name, and an inner folder's key over an outer one's.
void add_folder_keys(formats::FileLayout& file) {
  const std::vector<files::FolderKey> keys = files::folder_keys(file.path);
  for (const files::FolderKey& key : std::views::reverse(keys)) {
    if (!file.is_table() || any_has({&file, 1}, key.name)) continue;
    file.names.push_back(key.name);
    file.folder_values.push_back(key.value);
  }
}

}  // namespace

Dialect dialect_under(RuleVersion rule, Dialect given) {
  if (rule == RuleVersion::kFirst && !given.encoding) given.encoding = files::kEncodingOfFirstRule;
  return given;
}

std::vector<formats::FileLayout> detect_layouts(const std::vector<std::string>& paths,
                                                const formats::LayoutHints& hints) {
  std::vector<formats::FileLayout> files(paths.size());
  std::vector<std::exception_ptr> faults(paths.size());
  parallel_blocks(paths.size(), ceil_div(paths.size(), blocks_at_once()),
                  [&](std::size_t at, std::size_t end) {
                    try {
                      for (; at < end; ++at) files[at] = formats::detect_layout(paths[at], hints);
                    } catch (...) {
                      faults[at] = std::current_exception();
                    }
                  });
  for (const std::exception_ptr& fault : faults) {
    if (fault) std::rethrow_exception(fault);
  }
  share_json_columns(files);
  std::ranges::for_each(files, add_folder_keys);
  return files;
}

std::string_view plainest_format(const Schema& schema) {
  if (schema.format == InputKind::kLibsvm) return schema.has_fields ? formats::kLibffm : formats::kLibsvm;
  return schema.format == InputKind::kText ? kPlainText : formats::kCsv;
}

void expect_format(std::span<const formats::FileLayout> files, const Schema& schema) {
  const auto name = [](std::string_view format) {
    return formats::file_format(format).holds == InputKind::kTable ? "a table" : format;
  };
  const std::string_view wanted = name(plainest_format(schema));
  for (const formats::FileLayout& file : files) {
    if (name(file.format) == wanted) continue;
    throw bad_input({file.path, 1},
                    fmt::format("it looks like {}, but the training data is {}", name(file.format), wanted),
                    "use one format for all the files");
  }
}

void choose_styles(std::span<formats::FileLayout> files, std::span<const schema::Column> columns,
                   MarkHints marks) {
  for (formats::FileLayout& file : files) {
    if (!file.is_table()) continue;
    const auto positions = schema::find_columns(columns, file);
    if (file.format != formats::kCsv) {
      file.style = {'.', marks.given == '.'};
      continue;
    }
    std::vector<std::size_t> numeric;
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const std::optional<std::size_t> position = positions[index];
      if (position && *position < file.own_columns() && may_hold_numbers(columns[index]))
        numeric.push_back(*position);
    }
    // Where decimal commas are written, commas do not separate cells.
    const bool points_are_usual = marks.for_model && !marks.usual && file.dialect.separator == ",";
    file.style = marks.given ? values::NumberStyle{*marks.given, true}
                             : formats::choose_style(file, numeric,
                                                     points_are_usual ? values::NumberStyle{} : marks.usual,
                                                     marks.for_model);
    if (!marks.usual && file.style.is_certain) marks.usual = file.style;
  }
}

InputFiles input_for(const Schema& schema, const std::vector<std::string>& paths, Labels labels,
                     const MarkHints& marks) {
  if (schema.context > 0) {
    throw bad_input({paths.front()}, "the model was trained on synthetic sequences, and cannot read files",
                    "set data.holdout in its job to test it");
  }
  const bool with_label = labels == Labels::kRequired;
  InputFiles input{{schema::model_columns(schema, with_label), schema::ValueRule(schema.rule, schema.missing),
                    schema::coders_of(schema)},
                   {},
                   paths};
  std::vector<schema::Column>& columns = input.plan.columns;
  formats::LayoutHints hints{.dialect = dialect_under(schema.rule, schema.dialect),
                             .columns = schema.columns};
  if (schema.format == InputKind::kLibsvm) hints.format = plainest_format(schema);
  if (!with_label && !schema.events) hints.optional_column = schema.task().label;
  for (const schema::Column& column : columns) hints.expected.push_back(column.name);
  input.files = detect_layouts(paths, hints);
  expect_format(input.files, schema);
  if (with_label && any_has(input.files, schema.weight))
    columns.push_back({schema.weight, schema::ColumnRole::kWeight});
  if (with_label && any_has(input.files, schema.group))
    columns.push_back({schema.group, schema::ColumnRole::kGroup});
  choose_styles(input.files, columns, marks);
  return input;
}

MarkHints marks_of_model(const Schema& schema) {
  MarkHints marks{.for_model = true};
  if (schema.decimal) marks.usual = {*schema.decimal, true};
  return marks;
}

}  // namespace lockstep::data::rows
