#include "api/run/verify_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "api/output/export_folder.h"
#include "api/run/run_folder.h"
#include "job/early_stop.h"
#include "job/hub/hub_model.h"
#include "store/model_file/weight_files.h"

namespace lockstep::run {
namespace {

namespace fs = std::filesystem;

std::string as_finding(const Error& error) { return error.where().text() + ": " + error.cause(); }

void verify_model(const std::string& path, FileCheck& verdict) {
  storage::Files& files = storage::real_files();
  const bool is_folder = !files.head_of(path);
  const std::optional<std::string> model = is_folder ? model_file::find_model(files, path) : path;
  try {
    if (is_folder) output::check_exported_files(path);
    if (!model) return;
    if (!hub::is_hub_folder(files, path)) read_model_file(files, *model);
    verdict.has_checksums = verdict.has_checksums && model_file::WeightFiles(files, *model).has_checksums();
    const std::string description = fs::path(path) / output::kDescriptionFile;
    if (files.exists(description) && !output::holds_an_export(path) &&
        !files.exists(fs::path(path) / output::kJobFile))
      throw bad_input({description}, "it is not an export's description");
  } catch (const Error& error) {
    verdict.damage.push_back(as_finding(error));
  }
}

// Of the weights alone, however they are stored.
Hash128 digest_of_weights(const StoredModel& model) {
  Hasher hasher;
  for (const Parameter& parameter : model.graph->weights.parameters)
    hasher.add(model_file::values_of(parameter, model.dense_runs).bytes().text());
  for (const model_file::StoredTable& table : model.tables) {
    model_file::StoredTable::Reader reader(table);
    std::vector<std::uint64_t> ids;
    std::vector<float> rows;
    for (std::size_t left = table.size(); left > 0; left -= ids.size()) {
      ids.resize(std::min(left, table.rows_at_once()));
      rows.resize(ids.size() * table.width());
      reader.read(ids, rows.data());
      hasher.add(ids.data(), ids.size() * sizeof(std::uint64_t));
      hasher.add(rows.data(), rows.size() * sizeof(float));
    }
  }
  return hasher.digest();
}

}  // namespace

FileCheck verify_files(const std::string& path) {
  FileCheck verdict;
  verify_model(path, verdict);
  if (const std::string exported = fs::path(path) / output::kExportFolder; output::holds_an_export(exported))
    verify_model(exported, verdict);
  return verdict;
}

std::optional<std::string> why_model_is_not_of(const std::string& run, const checkpoint::Checkpoint& last) {
  storage::Files& files = storage::real_files();
  const std::optional<std::string> model = model_file::find_model(files, run);
  const TrainSettings train = parse_stored_job(last.job, last.folder).train;
  if (!model || files.exists(fs::path(run) / output::kReplacingFile) || last.sample_count == 0 ||
      !is_final(train, last, BatchSchedule(train, last.sample_count).total_steps()))
    return std::nullopt;
  const checkpoint::Checkpoint source = chosen_checkpoint(train, checkpoint::CheckpointDir(files, run), last);
  if (digest_of_weights(read_model_file(files, *model)) == digest_of_weights(model_of(files, source)))
    return std::nullopt;
  return fmt::format("{}: its weights are not those of the checkpoint of step {}", *model,
                     source.progress.step);
}

}  // namespace lockstep::run
