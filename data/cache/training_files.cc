#include "data/cache/training_files.h"

#include <fmt/format.h>

#include "base/text.h"
#include "data/formats/file_format.h"

namespace lockstep::data::cache {
namespace {

// The first edition doubted no quote, and its runs must resume.
Dialect dialect_of(const DataSpec& spec) {
  Dialect given = spec.dialect;
  if (spec.edition > kFirstEdition) return given;
  return {given.encoding, given.separator, given.quote.value_or("\""), given.escape.value_or("")};
}

std::vector<std::string> expected_columns(const DataSpec& spec) {
  if (spec.is_event_log()) return {spec.event_user.value_or(""), spec.event_item.value_or("")};
  return spec.label.empty() ? schema::plain_label_names() : spec.label;
}

}  // namespace

std::vector<formats::FileLayout> open_training_files(const DataSpec& spec, const Schema* earlier,
                                                     CacheManifest& manifest) {
  std::vector<formats::FileLayout> files =
      rows::detect_layouts(spec.train, {.format = spec.format,
                                        .dialect = rows::dialect_under(spec.rule(), dialect_of(spec)),
                                        .insists_on_separator = spec.dialect.separator.has_value(),
                                        .columns = spec.columns,
                                        .expected = expected_columns(spec)});
  const formats::FileFormat& format = formats::file_format(files.front().format);
  manifest.schema = {.format = format.holds,
                     .missing = spec.missing,
                     .columns = spec.columns,
                     .dialect = spec.dialect,
                     .decimal = spec.decimal,
                     .has_fields = format.name == formats::kLibffm,
                     .allows_unseen = spec.allows_unseen,
                     .rule = spec.rule()};
  rows::expect_format(files, earlier != nullptr ? *earlier : manifest.schema);
  manifest.format = std::ranges::count(files, format.name, &formats::FileLayout::format) == std::ssize(files)
                        ? format.name
                        : rows::plainest_format(manifest.schema);
  return files;
}

void choose_training_styles(const DataSpec& spec, const Schema* earlier, std::span<formats::FileLayout> files,
                            std::span<const schema::Column> columns, Schema& schema) {
  rows::MarkHints marks{.given = spec.decimal};
  if (earlier != nullptr) marks.usual = rows::marks_of_model(*earlier).usual;
  rows::choose_styles(files, columns, marks);
  if (files.front().style.decimal == ',') schema.decimal = ',';
}

rows::InputFiles held_out_input(const DataSpec& spec, Schema schema, const formats::FileLayout& first,
                                const std::vector<std::string>& paths) {
  rows::MarkHints marks{.given = spec.decimal};
  if (first.format == formats::kCsv) marks.usual = first.style;
  if (spec.edition == kFirstEdition) schema.dialect = dialect_of(spec);
  rows::InputFiles input = rows::input_for(schema, paths, Labels::kRequired, marks);
  input.plan.skip_bad_rows = spec.skip_bad_rows;
  return input;
}

void expect_rows(const rows::Spill& rows, const rows::Survey& survey, const std::vector<std::string>& paths) {
  if (survey.fault) throw survey.fault->error(paths);
  if (rows.rows() > 0) return;
  if (!survey.first_skipped) throw bad_input({paths.front(), 1}, "the file has no rows of data");
  throw bad_input(survey.first_skipped->place.origin(paths),
                  "every row is bad; in this one, " + survey.first_skipped->cause);
}

void note_passed_lines(std::span<const formats::FileLayout> files, const rows::Survey& survey,
                       std::uint64_t first_file, std::vector<FileWarning>& notes) {
  for (std::uint64_t file = 0; file < files.size(); ++file) {
    if (files[file].title_lines == 0) continue;
    notes.push_back(
        {{first_file + file},
         fmt::format("took {} above the table for a title", counted(files[file].title_lines, "line"))});
  }
  if (const auto& first = survey.first_skipped) {
    notes.push_back(
        {{first_file + first->place.file, first->place.line},
         fmt::format("skipped {}; in the first, {}", counted(survey.skipped, "bad row"), first->cause)});
  }
}

}  // namespace lockstep::data::cache
