#include "api/export/export_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "api/export/export.h"
#include "api/output/run_files.h"
#include "data/cache/category_texts.h"
#include "job/hub/hub_export.h"
#include "store/model_file/decimal_note.h"
#include "store/model_file/delta_file.h"

namespace lockstep::exports {
namespace {

namespace fs = std::filesystem;

void write_notes(const Version& version, const fs::path& draft) {
  const Schema& schema = version.model.spec.schema;
  if (schema.decimal == ',') storage::real_files().replace(draft / model_file::kDecimalCommaFile, "");
  if (schema.events && !version.category_texts.empty())
    data::cache::save_category_texts({version.category_texts}, draft / output::kCategoryTextsFile,
                                     schema.bags[0].name);
}

}  // namespace

std::vector<std::string> write_whole(const Version& version, const std::string& folder,
                                     const WholeOptions& options) {
  storage::Files& files = storage::real_files();
  output::ExportDraft draft(folder);
  const fs::path root = draft.path();
  const std::string weights =
      model_file::write_model_file(files, version.model, root / model_file::kModelFile, options.largest_file);
  write_notes(version, root);

  // The tables and the answers come from what was written.
  const evaluation::Predictor written(weights);
  Json description = describe_for_export(version.model, weights);
  description[kModelChecksumKey] = version.checksum;
  if (options.tables) write_tables(written.model(), version.category_texts, root, description);
  const Json samples = sample_predictions(written, options.sample_rows);
  std::vector<std::string> lines(samples.size());
  std::ranges::transform(samples, lines.begin(), [](const Json& sample) { return json_text(sample); });
  files.replace(root / output::kSamplesFile, fmt::format("[\n{}\n]\n", fmt::join(lines, ",\n")));
  return draft.publish(std::move(description));
}

std::vector<std::string> write_delta(const Version& parent, const Version& version,
                                     const std::string& folder) {
  output::ExportDraft draft(folder);
  const std::string path = fs::path(draft.path()) / model_file::kDeltaFile;
  const model_file::DeltaCounts counts =
      model_file::write_delta_file(storage::real_files(), parent.model, version.model, path);
  write_notes(version, draft.path());
  Json description = describe_writer(path);
  description.update({{kParentKey, parent.checksum},
                      {kModelChecksumKey, version.checksum},
                      {"changed_rows", counts.changed_rows},
                      {"removed_rows", counts.removed_rows},
                      {"changed_parameters", counts.changed_parameters}});
  return draft.publish(std::move(description));
}

std::vector<std::string> write_for_hub(const StoredModel& model, const std::string& source,
                                       const std::string& folder, std::uint64_t largest_file) {
  output::ExportDraft draft(folder);
  Json description = describe_writer(
      hub::write_hub_folder(storage::real_files(), model, {source}, draft.path(), largest_file));
  description["layout"] = "hf";
  return draft.publish(std::move(description));
}

}  // namespace lockstep::exports
