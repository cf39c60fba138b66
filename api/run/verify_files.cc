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
  const Job job = parse_stored_job(last.job, last.folder);
  if (!model || files.exists(fs::path(run) / output::kReplacingFile) || last.sample_count == 0 ||
      !may_have_ended_at(job, last))
    return std::nullopt;
  const checkpoint::Checkpoint source =
      chosen_checkpoint(job.train, checkpoint::CheckpointDir(files, run), last);
  if (model_file::digest_of_weights(read_model_file(files, *model)) ==
      model_file::digest_of_weights(model_of(files, source)))
    return std::nullopt;
  return fmt::format("{}: its weights are not those of the checkpoint of step {}", *model,
                     source.progress.step);
}

}  // namespace lockstep::run
