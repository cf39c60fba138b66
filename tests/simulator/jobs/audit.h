#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "tests/simulator/jobs/cluster.h"
#include "tests/simulator/verdict.h"

namespace lockstep::sim::jobs {

// All that a run's result is.
struct Record {
  std::map<std::uint64_t, event::Stepped> steps;
  std::map<std::uint64_t, std::vector<std::pair<std::string, double>>> validations;
  std::optional<double> test_loss;
  Hash128 fingerprint;
  Hash128 model_file;
};

// Holds a simulated job to what Lockstep promises, and keeps the first promise that it breaks.
class Audit : public Findings {
 public:
  // With a `reference`, the job must repeat it.
  Audit(World& world, const JobOrder& order, const Record* reference);

  Cluster::Observer observer();
  void witness(Fault fault, const std::string& target);
  // Whether the job is done, has broken a promise, or has stood still for too long, which is one.
  bool is_over();
  void check_the_end();

  const Record& record() const { return record_; }

 private:
  // What has happened since training last began.
  struct Period {
    bool has_two_copies = false;
    bool spans_hosts = false;  // Its members are known to.
    std::size_t workers = 0;
    std::vector<std::size_t> lost_on;  // Hosts.
    bool errors = false;
  };

  void hear(const event::Began& began);
  void hear(const event::Stepped& stepped);
  void hear(const event::Saving& saving);
  void hear(const event::Checkpointed& saved);
  void hear(const event::Warning& warning);
  void hear(const event::Waiting& waiting);
  void hear(const event::WorkerJoined& joined);
  void hear(const event::Draining& draining);
  void hear(const event::WorkerLeft& left);
  void hear(const event::WorkerLost& lost);
  void hear(const event::LanesShared& shared);
  static void hear(const event::StepTimes& /*times*/) {}
  void hear(const event::Validated& validated);
  void hear(const event::Ended& ended);
  void meet(const Process& process);
  // Why no committed step may be done again; null if some may.
  const char* bar_to_going_back() const;
  void check_damage(const std::string& warning);
  void check_resume(const std::optional<checkpoint::Checkpoint>& checkpoint,
                    const std::vector<std::string>& damage);
  bool is_excused(const Error& error) const;
  bool repeats_reference() const { return reference_ != nullptr && !order_.job.train.staleness.async; }

  World& world_;
  const JobOrder& order_;
  const Record* reference_;
  std::uint64_t fewest_workers_;
  Record record_;
  std::optional<checkpoint::Checkpoint> last_checkpoint_;  // Once the job is done.
  std::uint64_t step_ = 0;
  Moment stirred_at_;
  std::set<std::string> corrupted_;           // Paths.
  std::uint64_t saved_step_ = 0;              // Of the latest checkpoint that must still be sound.
  std::map<std::string, std::size_t> hosts_;  // By process.
  std::set<std::string> joined_;
  std::string faulty_;  // The worker that has flipped a bit.
  Period period_;
  std::set<Fault> harms_;
  std::uint64_t harmful_faults_ = 0;
  unsigned fruitless_beginnings_ = 0;
  bool has_lost_a_validation_ = false;  // One that steers the job, and that no checkpoint may have recorded.
  bool disk_was_full_ = false;
  bool stop_was_asked_ = false;
};

}  // namespace lockstep::sim::jobs
