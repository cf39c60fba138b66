#include "api/output/run_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "api/output/export_folder.h"
#include "base/json.h"
#include "base/log.h"
#include "base/storage/paths.h"
#include "job/hub/hub_model.h"
#include "store/model_file/decimal_note.h"
#include "store/model_file/delta_file.h"
#include "store/model_file/model_file.h"
#include "store/model_file/weight_files.h"

namespace lockstep::output {
namespace {

namespace fs = std::filesystem;

// How well a file's content shows that Lockstep wrote it.
enum class Evidence : std::uint8_t {
  kNone,
  kWeak,  // Enough if the folder has other files of a run.
  kStrong,
};

Evidence strong_if(bool holds) { return holds ? Evidence::kStrong : Evidence::kNone; }

bool has_all(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::all_of(phrases,
                             [&](auto phrase) { return text.find(phrase) != std::string_view::npos; });
}

bool has_comment(std::string_view toml) {
  bool quoted = false;
  for (std::size_t at = 0; at < toml.size(); ++at) {
    if (toml[at] == '#' && !quoted) return true;
    if (toml[at] == '"') quoted = !quoted;
    if (toml[at] == '\\') ++at;
  }
  return false;
}

// A user may change values in it and run it, which loses nothing. Comments and layout would be lost.
Evidence evidence_of_job(const fs::path& path) {
  const Bytes content = storage::real_files().map(path);
  const std::string_view text = content.text();
  if (!text.starts_with("name = \"") || !has_all(text, {"\nseed = ", "\n[output]\ndir = \""}) ||
      has_comment(text))
    return Evidence::kNone;
  const bool names_its_folder = has_all(text, {"\ndir = " + json_text(path.parent_path().string()) + "\n"});
  return names_its_folder ? Evidence::kStrong : Evidence::kWeak;
}

Evidence evidence_of_metrics(std::string_view head) {
  constexpr std::string_view kStart = R"({"step": )";
  const std::size_t line_end = head.find('\n');
  // A crash or a full disk may have cut the first line short.
  if (line_end == std::string_view::npos)
    return kStart.starts_with(head.substr(0, kStart.size())) ? Evidence::kWeak : Evidence::kNone;
  return strong_if(
      head.starts_with(kStart) &&
      has_all(head.substr(0, line_end), {R"(, "loss": )", R"(, "samples": )", R"(, "gradient_norm": )"}));
}

// All of a run's files but its weights and checkpoints.
bool is_plain_run_file(const std::string& name) {
  constexpr std::string_view kNames[] = {kJobFile,           kSummaryFile,
                                         kMetricsFile,       kHeldMetricsFile,
                                         kCategoryTextsFile, model_file::kDecimalCommaFile,
                                         kPreviousModelFile, kReplacingFile};
  return std::ranges::count(kNames, name) > 0 || is_events_file(name);
}

Evidence evidence_of(const fs::path& path) {
  const std::string name = path.filename();
  const std::optional<std::string> head = storage::real_files().head_of(path);
  if (!head) return Evidence::kNone;
  if (name == kJobFile) return evidence_of_job(path);
  if (name == kMetricsFile || name == kHeldMetricsFile) return evidence_of_metrics(*head);
  if (name == kSummaryFile)
    return strong_if(has_all(*head, {R"("state")", R"("fingerprint")", R"("train_loss")"}));
  if (name == kCategoryTextsFile) return strong_if(head->starts_with("LKCATS"));
  if (name == kPreviousModelFile)
    return strong_if(checkpoint::has_lockstep_header(storage::real_files(), path));
  if (name == model_file::kDecimalCommaFile) return head->empty() ? Evidence::kWeak : Evidence::kNone;
  return Evidence::kStrong;  // The rest have Lockstep's name in theirs.
}

}  // namespace

bool is_events_file(const std::string& name) {
  return name.starts_with(kEventsPrefix) && name.ends_with(kEventsEnding);
}

bool is_run_entry(const std::string& name) {
  return is_plain_run_file(name) || name == model_file::kModelFile ||
         name == std::string(model_file::kModelFile) + model_file::kIndexEnding ||
         model_file::is_numbered(name, model_file::kModelFile) || name == kPreviousModelFolder ||
         name == "checkpoints" || name == kExportsFolder || name == kArrivalsFolder;
}

RunFiles RunFiles::in(const std::string& folder) {
  storage::Files& files = storage::real_files();
  const fs::path root = folder;
  RunFiles found;
  std::vector<std::string> doubtful;
  const auto add = [&](const std::string& path, Evidence evidence) {
    std::error_code ignored;
    const fs::file_status status = fs::symlink_status(path, ignored);
    if (!fs::exists(status) && !storage::is_in_bucket(path))
      return;  // A run that is still going has removed it.
    // A link is the user's, wherever it leads.
    if (evidence == Evidence::kNone || fs::is_symlink(status)) return found.foreign.push_back(path);
    (evidence == Evidence::kStrong ? found.own : doubtful).push_back(path);
  };
  for (const std::string& name : files.list(folder)) {
    if (is_plain_run_file(name)) add(root / name, evidence_of(root / name));
  }
  for (const fs::path& model :
       {root / model_file::kModelFile, root / kPreviousModelFolder / model_file::kModelFile}) {
    const std::vector<std::string> foreign = model_file::foreign_weight_paths(files, model);
    for (const std::string& path : model_file::weight_paths(files, model))
      add(path, strong_if(std::ranges::count(foreign, path) == 0));
  }
  const checkpoint::CheckpointDir checkpoints(files, folder);
  for (const std::uint64_t step : checkpoints.steps()) found.own.push_back(checkpoints.folder(step));
  std::ranges::copy(checkpoints.obstacles(), std::back_inserter(found.foreign));
  std::ranges::copy(doubtful, std::back_inserter(found.own.empty() ? found.foreign : found.own));
  return found;
}

std::string model_path(const std::string& run) {
  storage::Files& files = storage::real_files();
  if (!files.is_folder(run) && files.exists(run)) return run;
  if (!files.is_folder(run)) throw bad_input({run}, "there is no such run");
  if (hub::is_hub_folder(files, run))
    throw bad_input({run}, "this is a Hugging Face model",
                    "give it to eval or generate, or name it in a job's model.init");
  if (const std::optional<std::string> path = model_file::find_model(files, run)) {
    export_description(run);
    if (files.exists(fs::path(run) / kReplacingFile))
      log_line(
          fmt::format("warning: {} is the earlier job's model; the job that replaces it is not done", *path));
    return *path;
  }
  if (files.exists(fs::path(run) / model_file::kDeltaFile))
    throw bad_input({run}, "this is a delta, and not a whole model",
                    "make one with: lockstep apply EXPORT DELTA... -o DIR");
  const std::string job = fs::path(run) / kJobFile;
  throw bad_input({run}, fmt::format("this folder has no {}", model_file::kModelFile),
                  files.exists(job) ? fmt::format("finish the run: lockstep run {} --resume", job)
                                    : "give the folder that `lockstep run` or `lockstep export` wrote");
}

}  // namespace lockstep::output
