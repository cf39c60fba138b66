#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/simulator/world.h"

namespace lockstep::sim {

enum class Fault : std::uint8_t {
  kKillMember,
  kKillCoordinator,
  kHostLosesPower,
  kAllLosePower,
  kFreezeMember,
  kFreezeCoordinator,
  kHangMember,
  kBreakConnection,
  kPartition,
  kFillDisk,
  kCrashLoop,
  kKillRun,
  kCorruptCheckpoint,
  kKillChild,
  kFreezeChild,
  kStopCoordinator,
  kFlipBit,
  // From here on, a fault may cost neither a member nor a step.
  kSlowMember,
  kLongTask,
  kDrainMember,
  kShrink,
  kAddMember,
  kResizeJob,
  kStopJob,
  kStopAndDrainAll,
  kKillClient,
  kFreezeClient,
  kBreakClientConnection,
};

constexpr bool is_harmful(Fault fault) { return fault < Fault::kSlowMember; }

const char* name_of(Fault fault);
// Those that a nemesis can do to any target, and then the target's own.
std::vector<Fault> common_faults_and(std::initializer_list<Fault> own);

class Nemesis;

// A cluster as a nemesis sees it: a coordinator, its members, and a supervisor that starts them again.
class Target {
 public:
  virtual ~Target() = default;

  // Null while there is none.
  virtual Process* coordinator() const = 0;
  // Its workers or servers that are alive.
  virtual std::vector<Process*> members() const = 0;
  // All that is alive, and would die with its host.
  virtual std::vector<Process*> processes() const = 0;

  // Its peers hear of it after `notice`.
  virtual void kill(Process& process, Duration notice) = 0;
  virtual void drain(Process& member) = 0;
  // Changes how many members the supervisor keeps running.
  virtual void add_members(std::ptrdiff_t count) = 0;
  // Carries out a fault that only this kind of target has, and announces it first.
  virtual void suffer(Fault /*own*/, Nemesis& /*nemesis*/) {}
};

// Makes a seed's weather, and strikes a target with a limited number of faults. A fault waits for a moment,
// a step, a kind of message or a change to the disk, so that the protocol's short phases are hit as often as
// its long ones.
class Nemesis {
 public:
  struct Settings {
    std::vector<Fault> faults;
    std::size_t hosts = 1;
    Duration timeout{};       // A passing fault lasts up to four times this.
    std::uint64_t steps = 1;  // About how often on_step() will be called.
    bool hangs_for_good = true;
  };

  // Told of each fault just before it strikes, and of its victim, such as a process or a path.
  using Witness = std::function<void(Fault, const std::string& victim)>;

  Nemesis(World& world, Target& target, Settings settings, Witness witness);

  void on_start(Process& process);
  void on_step() { on_cue(Cue::kStep, nullptr); }
  // Makes the disk and the network whole, and strikes no more.
  void retire();

  void announce(Fault fault, const std::string& victim);
  // After a while, which may or may not be long enough for the coordinator to notice.
  void later(Task task);

 private:
  enum class Cue : std::uint8_t { kNone, kMoment, kStep, kMessage, kDiskChange };

  void arm();
  void on_delivery(const Delivery& delivery);
  void on_cue(Cue cue, Process* near);
  void strike(Fault fault, Process* near);
  void strike_member(Fault fault, Process& member);
  void cut_power(std::size_t host);
  void partition();

  World& world_;
  Dice& dice_;
  Target& target_;
  Settings settings_;
  Witness witness_;
  Duration longest_task_;
  std::vector<Fault> repertoire_;
  std::uint64_t faults_left_;
  std::map<std::string, std::uint64_t> slowness_;  // By process.
  std::set<std::string> owed_a_long_task_;

  Cue cue_ = Cue::kNone;
  std::uint64_t cues_to_go_ = 0;
  std::uint64_t cue_salt_ = 0;  // Picks the kinds of message that are cues.
  std::uint64_t times_armed_ = 0;
};

}  // namespace lockstep::sim
