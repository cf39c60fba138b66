#include "api/export/export.h"

#include <fmt/format.h>

#include <filesystem>

#include "api/export/export_writer.h"
#include "api/output/run_files.h"
#include "base/storage/paths.h"
#include "base/text.h"
#include "cli/commands/commands.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

void refuse_to_overwrite(const std::string& folder, const std::vector<std::string>& sources) {
  storage::Files& files = storage::real_files();
  if (folder.empty()) throw bad_input({"-o"}, "the folder's name is empty");
  if (files.exists(folder) && !files.is_folder(folder))
    throw bad_input({folder}, "this is a file, not a folder");
  const auto is_folder = [&](const std::string& source) { return storage::is_same_place(folder, source); };
  if (std::ranges::any_of(sources, is_folder) || files.exists(fs::path(folder) / "checkpoints"))
    throw bad_input({folder}, "the export would overwrite a run, or the model that it reads",
                    "give -o another folder");
}

std::string folder_of_model(const std::string& run) {
  if (storage::real_files().is_folder(run)) return run;
  return fs::path(run).has_parent_path() ? fs::path(run).parent_path() : ".";
}

// They sort in the order that they were written in.
std::string next_delta_in(const fs::path& run) {
  constexpr std::string_view kStart = "delta-";
  std::uint64_t last = 0;
  for (const std::string& name : storage::real_files().list(run)) {
    if (name.starts_with(kStart))
      last = std::max<std::uint64_t>(last, std::strtoull(name.c_str() + kStart.size(), nullptr, 10));
  }
  return run / fmt::format("{}{:06}", kStart, last + 1);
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

void refuse_mixed_options(const ExportOptions& options) {
  const bool has_extras = options.tables || options.samples > 0;
  if (options.format == "hf" && (has_extras || options.since || options.rows))
    throw bad_input({"--format hf"}, "a Hugging Face folder has no --tables or --samples, --since or --rows");
  if (options.since && (has_extras || options.largest_file))
    throw bad_input({"--since"}, "a delta has no --tables, --samples or --max-file-size");
}

void report_export(const Output& output, const std::string& folder, const std::vector<std::string>& written,
                   const std::string& version) {
  report(output, {{"folder", folder}, {"files", written}, {"version", version}},
         fmt::format("wrote {} to {}\n", counted(written.size(), "file"), folder));
}

}  // namespace

void export_model(const std::string& run, const ExportOptions& options, const Output& output) {
  refuse_mixed_options(options);
  const fs::path source = folder_of_model(run);
  exports::Version version =
      options.step ? exports::open_step(run, *options.step) : exports::open_version(run);
  std::optional<exports::Version> parent;
  if (options.since)
    parent = exports::open_version(*options.since, {source, source / output::kExportsFolder});
  const model_file::RowType rows = options.rows ? model_file::row_type_named(*options.rows, {"--rows"})
                                                : (parent ? parent->model : version.model).row_type;
  if (std::exchange(version.model.row_type, rows) != rows)
    version = exports::Version::of(version.model, version.category_texts);

  const std::string folder =
      options.folder.value_or(parent ? next_delta_in(source) : (source / output::kExportFolder).string());
  refuse_to_overwrite(folder, {source, options.since.value_or(source)});
  const std::uint64_t largest = options.largest_file.value_or(model_file::kLargestModelFile);
  const auto write = [&] {
    if (parent) return exports::write_delta(*parent, version, folder);
    if (options.format == "hf") return exports::write_for_hub(version.model, run, folder, largest);
    return exports::write_whole(
        version, folder,
        {largest, options.tables, rows_of_the_job(version.model.spec.schema, source, options.samples)});
  };
  report_export(output, folder, write(), version.checksum);
}

void apply_deltas(const std::string& base, const std::vector<std::string>& deltas,
                  const ExportOptions& options, const Output& output) {
  const std::string folder = options.folder.value_or("");
  std::vector<std::string> sources = deltas;
  sources.push_back(folder_of_model(base));
  refuse_to_overwrite(folder, sources);
  exports::Version version = exports::open_version(base);
  for (const std::string& delta : deltas) version = exports::with_delta(version, delta);
  if (exports::Version::of(version.model, "").checksum != version.checksum)
    throw bad_input({deltas.back()}, "the deltas do not lead to the model that this one names");
  report_export(
      output, folder,
      exports::write_whole(version, folder, {options.largest_file.value_or(model_file::kLargestModelFile)}),
      version.checksum);
}

}  // namespace lockstep
