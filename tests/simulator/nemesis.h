#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/simulator/cluster.h"

namespace lockstep::sim {

enum class Fault : std::uint8_t {
  kKillWorker,
  kCrashLoop,
  kKillCoordinator,
  kKillRun,
  kHostLosesPower,
  kAllLosePower,
  kFreezeWorker,
  kFreezeCoordinator,
  kHangWorker,
  kBreakConnection,
  kPartition,
  kFillDisk,
  kCorruptCheckpoint,
  // From here on, a fault may cost neither a worker nor a step.
  kSlowWorker,
  kLongTask,
  kDrainWorker,
  kShrink,
  kAddWorker,
  kResizeJob,
  kStopJob,
  kStopAndDrainAll,
};

constexpr bool is_harmful(Fault fault) { return fault < Fault::kSlowWorker; }

inline constexpr const char* kFaultNames[] = {
    "kill_worker",       "crash_loop",    "kill_coordinator",   "kill_run",    "host_loses_power",
    "all_lose_power",    "freeze_worker", "freeze_coordinator", "hang_worker", "break_connection",
    "partition",         "fill_disk",     "corrupt_checkpoint", "slow_worker", "long_task",
    "drain_worker",      "shrink",        "add_worker",         "resize_job",  "stop_job",
    "stop_and_drain_all"};

// Makes a seed's weather, and strikes a cluster with a limited number of faults. A fault waits for a moment,
// a step, a kind of message or a change to the disk, so that the protocol's short phases are hit as often as
// its long ones.
class Nemesis {
 public:
  // Told of each fault just before it strikes, and of its target, such as a process or a path.
  using Witness = std::function<void(Fault, const std::string& target)>;

  Nemesis(World& world, Cluster& cluster, const JobOrder& order, Witness witness);

  void on_start(Process& process);
  void on_event(const JobEvent& event);
  // Makes the disk and the network whole, and strikes no more.
  void retire();

 private:
  enum class Cue : std::uint8_t { kNone, kMoment, kStep, kMessage, kDiskChange };

  void arm();
  void on_cue(Cue cue, Process* near);
  void strike(Fault fault, Process* near);
  void strike_worker(Fault fault, Process& worker);
  void cut_power(std::size_t host);
  void partition();
  void corrupt_a_checkpoint();
  void announce(Fault fault, const std::string& target);
  // After a while, which may or may not be long enough for the coordinator to notice.
  void later(Task task);

  World& world_;
  Dice& dice_;
  Cluster& cluster_;
  Witness witness_;
  Duration stall_after_;
  std::uint64_t total_steps_;
  Duration longest_task_;
  std::vector<Fault> repertoire_;
  std::uint64_t faults_left_;
  std::map<std::string, std::uint64_t> slowness_;  // By process.
  std::set<std::string> owed_a_long_task_;
  bool crash_looping_ = false;  // Until the job ends, all workers die whenever training begins.

  Cue cue_ = Cue::kNone;
  std::uint64_t cues_to_go_ = 0;
  std::size_t cue_message_ = 0;
  std::uint64_t times_armed_ = 0;
};

}  // namespace lockstep::sim
