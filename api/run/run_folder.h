#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "api/output/run_files.h"
#include "api/run/earlier_run.h"
#include "api/run/prepared_job.h"
#include "base/json.h"
#include "base/storage/bucket_mirror.h"
#include "base/storage/folder_lock.h"
#include "job/stored_model.h"

namespace lockstep::run {

// Throws if the run would replace a file that Lockstep did not write, or if the folder holds a run and
// nothing says what to do with it.
void refuse_earlier_run(const Job& job, EarlierRun earlier);

// A job's output folder, locked against other runs for as long as this lives.
class RunFolder {
 public:
  // Changes nothing in it. `prepared` must outlive this. Another run has `patience` to leave.
  RunFolder(const PreparedJob& prepared, EarlierRun earlier, std::chrono::milliseconds patience = {});

  const std::string& path() const { return folder_; }
  std::string path(const char* name) const { return folder_ + "/" + name; }
  // The one to resume from.
  const std::optional<checkpoint::Checkpoint>& checkpoint() const { return checkpoint_; }
  bool taken_over() const { return earlier_ == EarlierRun::kTakeOver; }

  // Throws if the folder has been removed or renamed, since its path may now lead to another run's.
  void check() const;
  // Clears away what this run supersedes, but for the model, and writes the job. Later calls do nothing.
  void begin();
  bool has_begun() const { return begun_; }
  // Where to append to the logs, once it has begun. For a bucket, that is a folder of this machine.
  std::string folder_of_logs() const;
  // Sends to the bucket each log that has no more than `largest` bytes. Safe from any thread.
  void send_logs(std::uint64_t largest = UINT64_MAX) const;
  // Writes the model of this checkpoint, and only then removes what it replaces. Returns the path to read.
  std::string publish_model(const checkpoint::Checkpoint& source) const;
  void write_summary(const Json& summary) const;

 private:
  void find_checkpoint();
  bool is_replacing() const { return storage::real_files().exists(path(output::kReplacingFile)); }
  std::vector<std::string> previous_model_paths() const;
  void clear_earlier_run() const;
  void set_model_aside() const;
  void write_model_notes() const;

  const PreparedJob& prepared_;
  std::string folder_;
  EarlierRun earlier_;
  std::unique_ptr<storage::FolderLock> lock_;
  std::optional<checkpoint::Checkpoint> checkpoint_;
  std::optional<storage::FileAccess> summary_access_;  // Of the one that begin() removed.
  bool begun_ = false;
  std::atomic<std::shared_ptr<storage::BucketMirror>> logs_;
};

// The run that model.init names, or names a file or a checkpoint of.
std::string folder_of_init(const std::string& init);

}  // namespace lockstep::run
