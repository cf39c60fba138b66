#pragma once

#include <map>

#include "actors/child_link.h"
#include "coordinator/queue/ledger.h"
#include "transport/sockets/call_pipe.h"
#include "transport/tls/token.h"

namespace lockstep::service {

// What every job of one coordinator shares.
struct JobSetting {
  EventLoop& loop;
  Ledger& ledger;
  Token token;
  bool trusted_network = false;
  std::vector<std::string> roots;
  Task changed;  // Workers may have to be shared anew.
  std::function<void(std::uint64_t job, const std::string& member)> dropped;
  std::function<Json()> rooms;
};

// A job that has not ended: its record, and while it runs, the child process that drives it.
// Nothing is acted on before it is on the disk, so a coordinator that is killed anywhere takes it up safely.
class ActiveJob : public std::enable_shared_from_this<ActiveJob> {
 public:
  ActiveJob(const JobSetting& setting, StoredJob stored)
      : setting_(setting), entry_(std::move(stored.entry)), submission_(std::move(stored.submission)) {}

  const JobEntry& entry() const { return entry_; }
  std::size_t bytes() const { return submission_.size(); }
  // Its end is on the disk, and it can be forgotten.
  bool is_over() const { return has_ended(entry_.state); }
  bool wants_workers() const { return phase_ < Phase::kFinishing; }
  bool is_idle() const { return phase_ == Phase::kWaiting && saves_ == 0; }
  bool takes_workers() const { return phase_ == Phase::kTraining; }
  // The token that its processes share. It changes each time that the job leaves the queue.
  const std::string& key() const { return key_; }
  bool trusts_network() const { return setting_.trusted_network; }
  // Hands a worker's call to the job's process, and returns whether there is one to answer it.
  bool take(Call& call);
  // What its workers must be able to see.
  const std::vector<std::string>& paths() const { return paths_; }
  // While it reads many files, the folder through which its workers take some. Otherwise empty.
  std::string exchange() const { return phase_ == Phase::kReading ? exchange_ : ""; }
  const Json& times() const { return times_; }
  // What keeps it from training, other than a lack of workers.
  std::string hindrance() const;

  // By node: why it cannot serve this job.
  const std::map<std::string, std::string>& refusals() const { return refusals_; }
  void refused_by(const std::string& node, const std::string& cause);
  void forgive(const std::string& node) { refusals_.erase(node); }
  void worker_died(const std::string& node, const std::string& how);

  // Does nothing unless it is waiting.
  void start();
  void staff(std::size_t workers);
  // Each calls `recorded` once it is on the disk.
  void cancel(const Task& recorded);
  void scale(std::uint64_t workers, const Task& recorded);
  // Saves a checkpoint, and goes back to the queue.
  void pause();
  void fail(const Error& error);
  // Once a second.
  void tick();

 private:
  enum class Phase : std::uint8_t {
    kWaiting,
    kStarting,
    kReading,
    kRecording,
    kTraining,
    kFinishing,
    kEnding
  };

  void launch();
  void hear(const Json& event);
  void become_ready(const Json& event);
  void hear_progress(const Json& event);
  void on_exit(const std::string& how);
  void stop();
  void end(JobState state);
  void requeue();
  void save(const Task& then = {});
  void note(const std::string& message, const std::string& node = {}) const;

  const JobSetting& setting_;
  JobEntry entry_;
  std::string submission_;
  Phase phase_ = Phase::kWaiting;
  std::optional<JobState> end_;  // What it becomes once that is on the disk.
  std::string key_;
  std::unique_ptr<ChildLink> process_;
  std::optional<CallForwarder> calls_;
  Json outcome_;  // The process's last word.
  std::vector<std::string> paths_;
  std::string exchange_;
  Json times_ = Json::array();
  std::size_t staffed_ = 0;
  bool pausing_ = false;

  std::map<std::string, std::string> refusals_;
  std::map<std::string, unsigned> deaths_;  // These two, since it last got further.
  unsigned crashes_ = 0;
  std::uint64_t furthest_ = 0;
  unsigned silent_seconds_ = 0;
  unsigned unsaved_seconds_ = 0;
  unsigned saves_ = 0;
};

}  // namespace lockstep::service
