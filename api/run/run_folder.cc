#include "api/run/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "api/export/export_series.h"
#include "api/output/export_folder.h"
#include "api/run/resume_rules.h"
#include "base/log.h"
#include "base/storage/paths.h"
#include "data/cache/category_texts.h"
#include "job/early_stop.h"
#include "store/model_file/decimal_note.h"
#include "store/model_file/weight_files.h"

namespace lockstep::run {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStartAnew = "use another --out, or --force to replace that run";

Error foreign_file(const std::string& path) {
  return bad_input({path}, "the run writes a file of this name, and Lockstep did not write this one",
                   "move it away, or use another --out");
}

void refuse_foreign_files(const Job& job, const output::RunFiles& found) {
  if (found.foreign.empty()) return;
  const std::string source = job.origin_of("").file;
  const auto is_source = [&](const std::string& path) { return storage::is_same_place(source, path); };
  if (std::ranges::none_of(found.foreign, is_source)) throw foreign_file(found.foreign[0]);
  throw bad_input({source}, "the run would overwrite its own job file",
                  "use another --out, or rename the job file");
}

// Workers read it whenever the job goes back to its first step.
void refuse_to_overwrite_init(const Job& job, EarlierRun earlier) {
  if (!job.model.init) return;
  std::error_code ignored;
  const fs::path inside = storage::is_in_bucket(*job.model.init)
                              ? fs::path(*job.model.init).lexically_relative(job.output.dir)
                              : fs::relative(*job.model.init, job.output.dir, ignored);
  if (inside.empty()) return;
  const std::string entry = *inside.begin();
  if (entry == "." || output::is_run_entry(entry) ||
      (entry == output::kExportFolder && earlier == EarlierRun::kReplace)) {
    throw bad_input(job.origin_of("model.init"), "the run would overwrite the model that it starts from",
                    "use another --out");
  }
}

}  // namespace

void refuse_earlier_run(const Job& job, EarlierRun earlier) {
  refuse_to_overwrite_init(job, earlier);
  const std::string& folder = job.output.dir;
  if (!storage::real_files().exists(folder)) return;
  if (!storage::real_files().is_folder(folder))
    throw bad_input(job.origin_of("output.dir"), folder + " is a file, not a folder");
  if (output::holds_an_export(folder))
    throw bad_input({folder}, "this folder holds an export", "use another --out");
  const output::RunFiles found = output::RunFiles::in(folder);
  refuse_foreign_files(job, found);
  if (earlier == EarlierRun::kRefuse && !found.own.empty()) {
    throw bad_input({folder}, "this folder already holds a run",
                    "add --resume to go on with it or --force to replace it, or use another --out");
  }
}

RunFolder::RunFolder(const PreparedJob& prepared, EarlierRun earlier, std::chrono::milliseconds patience)
    : prepared_(prepared), folder_(prepared.job.output.dir), earlier_(earlier) {
  const Job& job = prepared.job;
  if (!storage::real_files().is_folder(folder_)) refuse_earlier_run(job, earlier);
  lock_ = std::make_unique<storage::FolderLock>(
      folder_, storage::FolderLock::Options{job.origin_of("output.dir"),
                                            "another run is using this folder now", "--out", patience});
  refuse_earlier_run(job, earlier);
  if (earlier == EarlierRun::kResume || taken_over()) find_checkpoint();
}

void RunFolder::find_checkpoint() {
  std::vector<std::string> damage;
  checkpoint_ = checkpoint::CheckpointDir(storage::real_files(), folder_).latest_sound(damage);
  for (const std::string& warning : damage) log_line("warning: " + warning);
  if (checkpoint_)
    return refuse_changed_past(prepared_, *checkpoint_, "resume",
                               fmt::format("undo the change, or {}", kStartAnew));
  const bool has_model =
      model_file::find_model(storage::real_files(), folder_) || !previous_model_paths().empty();
  if (!damage.empty() || (has_model && !is_replacing()))
    throw bad_input({folder_}, "cannot resume: the run has no sound checkpoint", kStartAnew);
  if (!taken_over()) log_line("there is no checkpoint to resume from; starting at the first step");
}

void RunFolder::check() const {
  if (lock_->is_held()) return;
  throw Error(Error::Kind::kFailure, {folder_}, "the run's folder was removed or renamed while it ran",
              "if it was renamed, give --out its new name and add --resume");
}

void RunFolder::begin() {
  if (begun_) return;
  check();
  storage::Files& files = storage::real_files();
  const Job& job = prepared_.job;
  const checkpoint::CheckpointDir checkpoints(files, folder_);
  // The job comes first, so that a full disk stops it before anything is lost.
  if (const std::string text = job_as_toml(job);
      !files.exists(path(output::kJobFile)) || files.map(path(output::kJobFile)).text() != text)
    files.replace(path(output::kJobFile), text);
  begun_ = true;
  summary_access_ = files.access_of(path(output::kSummaryFile));
  files.remove(path(output::kSummaryFile));
  for (const std::string& name : files.list(folder_)) {
    if (name.starts_with(storage::Replacement::kDraftPrefix)) files.remove(path(name.c_str()));
  }
  if (checkpoint_) {
    checkpoints.discard_after(checkpoint_->progress.step);
    if (!is_replacing() && !is_final(job.train, *checkpoint_, prepared_.batches().total_steps()))
      set_model_aside();
  } else if (!taken_over()) {
    clear_earlier_run();
  }
  if (prepared_.follower && !prepared_.has_own_arrivals) prepared_.follower->begin_record();
  const bool has_notes = checkpoint_ && (prepared_.dataset.category_texts.empty() ||
                                         files.exists(path(output::kCategoryTextsFile)));
  if (!is_replacing() && !has_notes) write_model_notes();
  files.make_folders(checkpoints.drafts());
  if (storage::is_in_bucket(folder_))
    logs_.store(std::make_shared<storage::BucketMirror>(folder_, output::kMetricsFile));
}

std::string RunFolder::folder_of_logs() const {
  const std::shared_ptr<storage::BucketMirror> logs = logs_;
  return logs ? logs->path() : folder_;
}

void RunFolder::send_logs(std::uint64_t largest) const {
  if (const std::shared_ptr<storage::BucketMirror> logs = logs_) logs->catch_up(largest);
}

void RunFolder::clear_earlier_run() const {
  storage::Files& files = storage::real_files();
  const bool has_results = model_file::find_model(files, folder_) || !previous_model_paths().empty() ||
                           output::holds_an_export(path(output::kExportFolder));
  if (earlier_ == EarlierRun::kReplace && has_results) files.replace(path(output::kReplacingFile), "");
  checkpoint::CheckpointDir(files, folder_).clear();
  exports::ExportSeries::remove(path(output::kExportsFolder));
  if (!prepared_.has_own_arrivals) follow::remove_arrivals(path(output::kArrivalsFolder));
  for (const std::string& name : files.list(folder_)) {
    if (name == output::kHeldMetricsFile || output::is_events_file(name)) files.remove(path(name.c_str()));
  }
  if (files.exists(path(output::kMetricsFile))) files.replace(path(output::kMetricsFile), "");
}

// It is no longer this job's result, but its checkpoint will go, so it is kept until there is another.
void RunFolder::set_model_aside() const {
  storage::Files& files = storage::real_files();
  for (const std::string& part : model_file::weight_paths(files, path(model_file::kModelFile))) {
    if (fs::path(part).filename() == model_file::kModelFile) {
      files.rename(part, path(output::kPreviousModelFile));
    } else {
      files.make_folders(path(output::kPreviousModelFolder));
      files.rename(part, path(output::kPreviousModelFolder) / fs::path(part).filename());
    }
  }
}

std::vector<std::string> RunFolder::previous_model_paths() const {
  std::vector<std::string> paths = model_file::weight_paths(
      storage::real_files(), fs::path(path(output::kPreviousModelFolder)) / model_file::kModelFile);
  if (storage::real_files().exists(path(output::kPreviousModelFile)))
    paths.push_back(path(output::kPreviousModelFile));
  return paths;
}

// The files that are read beside the model.
void RunFolder::write_model_notes() const {
  storage::Files& files = storage::real_files();
  if (prepared_.dataset.schema.decimal == ',') {
    files.replace(path(model_file::kDecimalCommaFile), "");
  } else {
    files.remove(path(model_file::kDecimalCommaFile));
  }
  if (prepared_.dataset.category_texts.empty()) return files.remove(path(output::kCategoryTextsFile));
  std::vector<std::string> sources = {prepared_.dataset.category_texts};
  if (const std::optional<std::string>& init = prepared_.job.model.init) {
    const std::string earlier = fs::path(folder_of_init(*init)) / output::kCategoryTextsFile;
    if (files.exists(earlier)) sources.push_back(earlier);
  }
  storage::Replacement texts(files, path(output::kCategoryTextsFile));
  data::cache::save_category_texts(sources, texts.draft());
  texts.commit();
}

std::string RunFolder::publish_model(const checkpoint::Checkpoint& source) const {
  storage::Files& files = storage::real_files();
  const StoredModel model = model_of(files, source);
  check();
  // The user may have added some since the run began.
  for (const std::string& foreign : output::RunFiles::in(folder_).foreign) {
    if (foreign.ends_with(".safetensors") || foreign.ends_with(model_file::kIndexEnding))
      throw foreign_file(foreign);
  }
  std::vector<std::string> previous = previous_model_paths();
  std::string written =
      model_file::write_model_file(files, model, path(model_file::kModelFile), model_file::kLargestModelFile,
                                   previous.empty() ? std::nullopt : files.access_of(previous[0]));
  check();
  for (; !previous.empty(); previous.pop_back()) {
    files.remove(previous.back());
    if (previous.back() != path(output::kPreviousModelFile))
      files.remove_if_empty(path(output::kPreviousModelFolder));
  }
  if (is_replacing()) {
    write_model_notes();
    // A link leads to a folder that is kept somewhere else on purpose.
    if (!fs::is_symlink(path(output::kExportFolder))) output::remove_export(path(output::kExportFolder));
    files.remove(path(output::kReplacingFile));
  }
  return written;
}

void RunFolder::write_summary(const Json& summary) const {
  check();
  const std::string file = path(output::kSummaryFile);
  if (storage::real_files().exists(file)) {
    // A run that never began leaves the summary of the one before it.
    if (!begun_) return;
    throw foreign_file(file);
  }
  storage::real_files().replace(file, json_text(summary, 2) + "\n", summary_access_);
}

std::string folder_of_init(const std::string& init) {
  if (!storage::real_files().is_folder(init)) return fs::path(init).parent_path();
  return storage::real_files().exists(fs::path(init) / "manifest.json") ? storage::full_path(init + "/../..")
                                                                        : init;
}

}  // namespace lockstep::run
