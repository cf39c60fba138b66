#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>
#include <filesystem>

#include "api/evaluation/reports.h"
#include "api/export/export.h"
#include "api/run/run_folder.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "data/cache/category_texts.h"
#include "data/formats/parquet_writer.h"
#include "job/hub/hub_export.h"
#include "store/model_file/decimal_note.h"
#include "store/model_file/weight_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void refuse_to_overwrite(const fs::path& folder, const fs::path& source) {
  std::error_code ignored;
  if (fs::exists(folder, ignored) && !fs::is_directory(folder, ignored))
    throw bad_input({folder}, "this is a file, not a folder");
  if (fs::equivalent(folder, source, ignored) || storage::real_files().exists(folder / "checkpoints"))
    throw bad_input({folder}, "the export would overwrite a run, or the model that it reads",
                    "give -o another folder");
}

// A layer's name can be any text.
std::string parquet_name(const std::string& table) {
  std::string name;
  for (const unsigned char letter : table) {
    const bool plain =
        std::isalnum(letter) != 0 || letter == '_' || letter == '-' || (letter == '.' && !name.empty());
    name += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return name + ".parquet";
}

void write_table(const model_file::StoredTable& table, const data::cache::CategoryTexts* texts,
                 const std::string& path) {
  using data::formats::ParquetWriter;
  const std::vector<std::string> names =
      texts == nullptr ? std::vector<std::string>() : std::vector<std::string>{"column", "text"};
  const std::unique_ptr<ParquetWriter> writer =
      ParquetWriter::create(path, {true, names, "row", table.width()});
  model_file::StoredTable::Reader reader(table);
  std::vector<std::uint64_t> ids;
  std::vector<float> rows;
  std::vector<ParquetWriter::Text> found;
  for (std::size_t left = table.size(); left > 0; left -= ids.size()) {
    ids.resize(std::min(left, table.rows_at_once()));
    rows.resize(ids.size() * table.width());
    reader.read(ids, rows.data());
    found.assign(ids.size() * names.size(), std::nullopt);
    for (std::size_t i = 0; texts != nullptr && i < ids.size(); ++i) {
      if (const std::optional<data::values::CategoryText> known = texts->find(ids[i])) {
        found[2 * i] = known->column;
        found[2 * i + 1] = known->text;
      }
    }
    writer->add(ids, found, rows);
  }
  writer->finish();
}

void write_tables(const StoredModel& model, const fs::path& source, const fs::path& folder,
                  Json& description) {
  std::optional<data::cache::CategoryTexts> texts;
  if (storage::real_files().exists(source / output::kCategoryTextsFile))
    texts.emplace(source / output::kCategoryTextsFile);
  if (model.tables.empty()) log_line("warning: the model has no tables");
  for (std::size_t t = 0; t < model.tables.size(); ++t) {
    const std::string& name = model.graph->weights.tables[t].name;
    Json& entry = description.at("tables").at(name);
    const std::string file = fs::path(output::kTablesFolder) / parquet_name(name);
    storage::real_files().make_folders(folder / output::kTablesFolder);
    write_table(model.tables[t], texts && !entry.at("columns").empty() ? &*texts : nullptr, folder / file);
    entry["parquet"] = file;
  }
}

Json rows_of_the_job(const Schema& schema, const fs::path& source, std::size_t count) {
  if (count == 0) return Json::array();
  if (schema.events)
    throw bad_input({"--samples"}, "a model of the next item has no rows to sample", "leave --samples out");
  const std::string path = source / output::kJobFile;
  const char* remedy = "leave --samples out";
  if (!storage::real_files().exists(path) || storage::real_files().exists(source / output::kReplacingFile))
    throw bad_input({"--samples"}, "the job that trained this model is not in its folder", remedy);
  try {
    const DataSpec data = parse_stored_job(read_job_text(path), path).data;
    return exports::first_rows(schema, data.test.empty() ? data.train : data.test, count);
  } catch (const Error& error) {
    throw bad_input(error.where(), "--samples needs the job's data: " + error.cause(), remedy);
  }
}

// Returns the description.
Json write_draft(const StoredModel& model, const fs::path& source, const fs::path& draft,
                 const ExportOptions& options) {
  storage::Files& files = storage::real_files();
  const std::string weights =
      model_file::write_model_file(files, model, draft / model_file::kModelFile,
                                   options.largest_file.value_or(model_file::kLargestModelFile));
  if (model.spec.schema.decimal == ',') files.replace(draft / model_file::kDecimalCommaFile, "");
  if (const fs::path texts = source / output::kCategoryTextsFile;
      model.spec.schema.events && files.exists(texts))
    data::cache::save_category_texts({texts}, draft / output::kCategoryTextsFile,
                                     model.spec.schema.bags[0].name);
  Json description = exports::describe_for_export(model, weights);
  if (options.tables) write_tables(model, source, draft, description);
  // The answers come from what was written.
  const Json samples = exports::sample_predictions(
      evaluation::Predictor(weights), rows_of_the_job(model.spec.schema, source, options.samples));
  std::vector<std::string> lines(samples.size());
  std::ranges::transform(samples, lines.begin(), [](const Json& sample) { return json_text(sample); });
  files.replace(draft / output::kSamplesFile, fmt::format("[\n{}\n]\n", fmt::join(lines, ",\n")));
  return description;
}

Json write_hub_draft(const StoredModel& model, const std::string& path, const fs::path& draft,
                     const ExportOptions& options) {
  if (options.tables || options.samples > 0)
    throw bad_input({"--format hf"}, "a Hugging Face folder has no --tables or --samples");
  const fs::path weights =
      hub::write_hub_folder(storage::real_files(), model, {path}, draft,
                            options.largest_file.value_or(model_file::kLargestModelFile));
  Json description = exports::describe_writer(weights);
  description["layout"] = "hf";
  return description;
}

}  // namespace

void export_model(const std::string& run, const ExportOptions& options, const Output& output) {
  storage::Files& files = storage::real_files();
  const std::string path = output::model_path(run);
  const fs::path source = fs::path(path).has_parent_path() ? fs::path(path).parent_path() : ".";
  if (options.folder && options.folder->empty()) throw bad_input({"-o"}, "the folder's name is empty");
  const fs::path folder = options.folder.value_or(source / "export");
  const StoredModel model = read_model_file(files, path);
  refuse_to_overwrite(folder, source);
  output::ExportDraft draft(folder);
  const std::vector<std::string> written =
      draft.publish(options.format == "hf" ? write_hub_draft(model, path, draft.path(), options)
                                           : write_draft(model, source, draft.path(), options));
  report(output, {{"folder", folder.string()}, {"files", written}},
         fmt::format("wrote {} to {}\n", counted(written.size(), "file"), folder.string()));
}

}  // namespace lockstep
