#include "client/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/file_lock.h"
#include "base/log.h"
#include "client/metrics_log.h"
#include "client/resume_rules.h"
#include "data/category_texts.h"
#include "store/decimal_note.h"
#include "store/early_stop.h"
#include "store/weight_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStartAnew = "use another --out, or --force to replace that run";

bool is_output(const std::string& name) {
  return name == kModelFile || name == std::string(kModelFile) + kIndexEnding ||
         is_numbered(name, kModelFile) || name == kPreviousModelFolder || name == kCategoryTextsFile ||
         name == kHeldMetricsFile || name == kDecimalCommaFile || name == kPreviousModelFile ||
         name == kSummaryFile || name == kJobFile || name == kMetricsFile || name == "checkpoints" ||
         name.starts_with(kEventsPrefix);
}

// A job.toml with no other output beside it was written by the user, comments and all.
void refuse_to_overwrite_job(const Job& job, const std::string& job_text) {
  const std::string source = job.origin_of("").file;
  std::error_code ignored;
  if (!fs::equivalent(source, fs::path(job.output.dir) / kJobFile, ignored)) return;
  if (std::ranges::count_if(real_files().list(job.output.dir), is_output) > 1) return;
  if (real_files().map(source).text() == job_text) return;
  throw bad_input({source}, "the run would overwrite its own job file",
                  "use another --out, or rename the job file");
}

// Workers read it whenever the job goes back to its first step.
void refuse_to_overwrite_init(const Job& job) {
  if (!job.model.init) return;
  std::error_code ignored;
  const fs::path inside = fs::relative(*job.model.init, job.output.dir, ignored);
  if (inside.empty() || (inside != "." && !is_output(*inside.begin()))) return;
  throw bad_input(job.origin_of("model.init"), "the run would overwrite the model that it starts from",
                  "use another --out");
}

}  // namespace

Descriptor lock_folder(const std::string& folder, const Origin& where, const char* flag) {
  std::error_code code;
  fs::create_directories(folder, code);
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.is_open() || ::access(folder.c_str(), W_OK) != 0) {
    const std::string reason = code ? code.message() : std::generic_category().message(errno);
    throw bad_input(where, fmt::format("cannot write in {}: {}", folder, reason),
                    fmt::format("use another {}", flag));
  }
  if (!lock_unless_held(lock))
    throw bad_input({folder}, "another run is using this folder now",
                    fmt::format("wait for it, or use another {}", flag));
  return lock;
}

void refuse_earlier_run(const Job& job, EarlierRun earlier) {
  refuse_to_overwrite_init(job);
  std::error_code ignored;
  const std::string& folder = job.output.dir;
  if (!fs::exists(folder, ignored)) return;
  if (!fs::is_directory(folder, ignored))
    throw bad_input(job.origin_of("output.dir"), folder + " is a file, not a folder");
  if (earlier == EarlierRun::kRefuse && std::ranges::any_of(real_files().list(folder), is_output)) {
    throw bad_input({folder}, "this folder already holds a run",
                    "add --resume to go on with it or --force to replace it, or use another --out");
  }
}

RunFolder::RunFolder(const PreparedJob& prepared, EarlierRun earlier)
    : folder_(prepared.job.output.dir), taken_over_(earlier == EarlierRun::kTakeOver) {
  Files& files = real_files();
  const std::string job_text = job_as_toml(prepared.job);
  refuse_earlier_run(prepared.job, EarlierRun::kResume);
  refuse_to_overwrite_job(prepared.job, job_text);
  lock_ = lock_folder(folder_, prepared.job.origin_of("output.dir"), "--out");
  refuse_earlier_run(prepared.job, earlier);
  if (earlier == EarlierRun::kResume || taken_over_) find_checkpoint(prepared);
  if (checkpoint_) {
    CheckpointShelf(files, folder_).clear_after(checkpoint_->progress.step);
    files.remove(path(kSummaryFile));
    // It is no longer this job's result, but its checkpoint will go, so it is kept until there is another.
    if (!is_final(prepared.job.train, *checkpoint_, prepared.timetable().total_steps())) set_model_aside();
  } else {
    CheckpointShelf(files, folder_).clear();
    for (const std::string& name : files.list(folder_)) {
      if (taken_over_ && name != kSummaryFile) continue;
      if (is_output(name) && name != "checkpoints" && name != kJobFile) files.remove(path(name.c_str()));
    }
  }
  files.replace(path(kJobFile), job_text);
  if (prepared.dataset.schema.decimal == ',') files.replace(path(kDecimalCommaFile), "");
  keep_category_texts(prepared);
}

void RunFolder::set_model_aside() const {
  Files& files = real_files();
  for (const std::string& part : weight_paths(files, path(kModelFile))) {
    if (fs::path(part).filename() == kModelFile) {
      files.rename(part, path(kPreviousModelFile));
    } else {
      files.make_folders(path(kPreviousModelFolder));
      files.rename(part, path(kPreviousModelFolder) / fs::path(part).filename());
    }
  }
}

void RunFolder::keep_category_texts(const PreparedJob& prepared) const {
  if (prepared.dataset.category_texts.empty()) return;
  std::vector<std::string> sources = {prepared.dataset.category_texts};
  if (const std::optional<std::string>& init = prepared.job.model.init) {
    const std::string earlier = fs::path(folder_of_init(*init)) / kCategoryTextsFile;
    if (real_files().exists(earlier)) sources.push_back(earlier);
  }
  save_category_texts(sources, path(kCategoryTextsFile));
}

void RunFolder::find_checkpoint(const PreparedJob& prepared) {
  std::vector<std::string> damage;
  checkpoint_ = CheckpointShelf(real_files(), folder_).latest_sound(damage);
  for (const std::string& warning : damage) log_line("warning: " + warning);
  if (!checkpoint_) {
    if (damage.empty() && !find_model(real_files(), folder_) &&
        !real_files().exists(path(kPreviousModelFolder)) && !real_files().exists(path(kPreviousModelFile))) {
      if (!taken_over_) log_line("there is no checkpoint to resume from; starting at the first step");
      return;
    }
    throw bad_input({folder_}, "cannot resume: the run has no sound checkpoint", kStartAnew);
  }
  refuse_changed_past(prepared, *checkpoint_, "resume", fmt::format("undo the change, or {}", kStartAnew));
}

std::string folder_of_init(const std::string& init) {
  std::error_code ignored;
  if (!fs::is_directory(init, ignored)) return fs::path(init).parent_path();
  return fs::exists(fs::path(init) / "manifest.json", ignored)
             ? (fs::path(init) / "../..").lexically_normal().string()
             : init;
}

std::string model_path(const std::string& run) {
  std::error_code ignored;
  if (fs::is_regular_file(run, ignored)) return run;
  if (!fs::is_directory(run, ignored)) throw bad_input({run}, "there is no such run");
  if (const std::optional<std::string> path = find_model(real_files(), run)) return *path;
  const std::string job = fs::path(run) / kJobFile;
  throw bad_input({run}, fmt::format("this folder has no {}", kModelFile),
                  fs::exists(job, ignored)
                      ? fmt::format("finish the run: lockstep run {} --resume", job)
                      : "give the folder that `lockstep run` or `lockstep export` wrote");
}

}  // namespace lockstep
