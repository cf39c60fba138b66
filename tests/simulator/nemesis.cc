#include "tests/simulator/nemesis.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMostFaults = 12;

// About one kind of message in so many is a cue.
constexpr std::uint64_t kCueOdds = 12;

constexpr const char* kFaultNames[] = {"kill_member",
                                       "kill_coordinator",
                                       "host_loses_power",
                                       "all_lose_power",
                                       "freeze_member",
                                       "freeze_coordinator",
                                       "hang_member",
                                       "break_connection",
                                       "partition",
                                       "fill_disk",
                                       "crash_loop",
                                       "kill_run",
                                       "corrupt_checkpoint",
                                       "kill_child",
                                       "freeze_child",
                                       "stop_coordinator",
                                       "flip_bit",
                                       "slow_member",
                                       "long_task",
                                       "drain_member",
                                       "shrink",
                                       "add_member",
                                       "resize_job",
                                       "stop_job",
                                       "stop_and_drain_all",
                                       "kill_client",
                                       "freeze_client",
                                       "break_client_connection"};

// A seed uses only some kinds, since all of them at once would keep it from the states that few reach.
std::vector<Fault> choose_repertoire(Dice& dice, const std::vector<Fault>& kinds) {
  std::vector<Fault> faults;
  const std::uint64_t odds = dice.pick({2, 4, 8});
  while (faults.empty())
    std::ranges::copy_if(kinds, std::back_inserter(faults),
                         [&](Fault /*kind*/) { return dice.one_in(odds); });
  if (dice.one_in(2))
    faults.push_back(dice.pick({Fault::kKillMember, Fault::kKillMember, Fault::kKillCoordinator}));
  return faults;
}

}  // namespace

const char* name_of(Fault fault) { return kFaultNames[static_cast<std::size_t>(fault)]; }

std::vector<Fault> common_faults_and(std::initializer_list<Fault> own) {
  using enum Fault;
  std::vector<Fault> faults{
      kKillMember,        kKillCoordinator, kHostLosesPower,  kAllLosePower, kFreezeMember,
      kFreezeCoordinator, kHangMember,      kBreakConnection, kPartition,    kFillDisk,
      kSlowMember,        kLongTask,        kDrainMember,     kShrink,       kAddMember};
  for (const Fault fault : own) faults.push_back(fault);
  return faults;
}

Nemesis::Nemesis(World& world, Target& target, Settings settings, Witness witness)
    : world_(world),
      dice_(world.scheduler.dice()),
      target_(target),
      settings_(std::move(settings)),
      witness_(std::move(witness)),
      longest_task_(dice_.spread(50us, 20ms)),
      repertoire_(choose_repertoire(dice_, settings_.faults)),
      faults_left_(dice_.between(1, kMostFaults)) {
  const Duration longest_delay = dice_.spread(20us, 10ms);
  const std::uint64_t spike_odds = dice_.pick({20, 200, 20000});
  world.fabric.latency = [this, longest_delay, spike_odds] {
    return dice_.spread(10us, dice_.one_in(spike_odds) ? 200ms : longest_delay);
  };
  world.fabric.on_delivery = [this](const Delivery& delivery) { on_delivery(delivery); };
  arm();
}

void Nemesis::on_start(Process& process) {
  process.on_disk_change = [this, &process](const std::string& /*path*/) {
    on_cue(Cue::kDiskChange, &process);
  };
  process.task_time = [this, &process] {
    if (owed_a_long_task_.erase(process.name()) > 0)
      return dice_.spread(settings_.timeout, 4 * settings_.timeout);
    const auto slow = slowness_.find(process.name());
    return Duration(dice_.spread(10us, longest_task_) * (slow == slowness_.end() ? 1 : slow->second));
  };
}

void Nemesis::retire() {
  faults_left_ = 0;
  arm();
  world_.disk.set_full(false);
  world_.fabric.heal();
}

void Nemesis::arm() {
  const std::uint64_t arming = ++times_armed_;
  cue_ = Cue::kNone;
  if (faults_left_ == 0) return;
  cue_ = dice_.pick({Cue::kMoment, Cue::kStep, Cue::kMessage, Cue::kMessage, Cue::kDiskChange});
  cue_salt_ = dice_.next();
  cues_to_go_ = dice_.between(1, cue_ == Cue::kStep ? settings_.steps / 3 + 1 : dice_.pick({1, 4, 16}));
  if (cue_ == Cue::kMoment) cues_to_go_ = 1;
  // A cue that does not come gives way to another.
  world_.scheduler.after(dice_.spread(cue_ == Cue::kMoment ? 10us : longest_task_, 200 * longest_task_),
                         [this, arming] {
                           if (arming != times_armed_ || cue_ == Cue::kStep) return;
                           cue_ == Cue::kMoment ? on_cue(Cue::kMoment, nullptr) : arm();
                         });
}

void Nemesis::on_delivery(const Delivery& delivery) {
  if (cue_ == Cue::kMessage && scatter(cue_salt_ + delivery.type) % kCueOdds == 0)
    on_cue(Cue::kMessage, dice_.one_in(2) ? &delivery.from : &delivery.to);
}

void Nemesis::on_cue(Cue cue, Process* near) {
  if (cue != cue_ || --cues_to_go_ > 0) return;
  cue_ = Cue::kNone;
  --faults_left_;
  const Task act = [this, near] {
    strike(repertoire_[dice_.below(repertoire_.size())], near);
    arm();
  };
  if (cue == Cue::kDiskChange) return act();
  world_.scheduler.after(dice_.spread(1us, longest_task_), act);
}

void Nemesis::announce(Fault fault, const std::string& victim) {
  world_.scheduler.narrate(fmt::format("FAULT {} {}", name_of(fault), victim));
  witness_(fault, victim);
}

void Nemesis::later(Task task) {
  world_.scheduler.after(dice_.spread(dice_.one_in(2) ? 1ms : settings_.timeout / 2, 4 * settings_.timeout),
                         std::move(task));
}

void Nemesis::strike(Fault fault, Process* near) {
  Process* coordinator = target_.coordinator();
  const std::vector<Process*> members = target_.members();
  if (coordinator == nullptr) return;
  Process* member = near;
  if (std::ranges::find(members, near) == members.end())
    member = members.empty() ? nullptr : members[dice_.below(members.size())];

  switch (fault) {
    case Fault::kKillCoordinator:
      announce(fault, coordinator->name());
      return target_.kill(*coordinator, {});
    case Fault::kAddMember:
      announce(fault, "");
      return target_.add_members(1);
    case Fault::kFreezeCoordinator:
      announce(fault, coordinator->name());
      coordinator->set_frozen(true);
      return later([coordinator] { coordinator->set_frozen(false); });
    case Fault::kHostLosesPower: {
      const std::size_t host = near != nullptr ? near->host() : dice_.below(settings_.hosts);
      announce(fault, std::to_string(host));
      return cut_power(host);
    }
    case Fault::kAllLosePower:
      announce(fault, "");
      for (std::size_t host = 0; host < settings_.hosts; ++host) cut_power(host);
      return;
    case Fault::kPartition:
      return partition();
    case Fault::kFillDisk:
      announce(fault, "");
      world_.disk.set_full(true);
      return later([this] { world_.disk.set_full(false); });
    case Fault::kKillMember:
    case Fault::kFreezeMember:
    case Fault::kHangMember:
    case Fault::kBreakConnection:
    case Fault::kSlowMember:
    case Fault::kLongTask:
    case Fault::kDrainMember:
    case Fault::kShrink:
      if (member != nullptr) strike_member(fault, *member);
      return;
    default:
      target_.suffer(fault, *this);
  }
}

void Nemesis::strike_member(Fault fault, Process& member) {
  announce(fault, member.name());
  switch (fault) {
    case Fault::kKillMember:
      return target_.kill(member, dice_.spread(10us, 20ms));
    case Fault::kFreezeMember:
      member.set_frozen(true);
      if (dice_.one_in(3)) return;  // For good.
      return later([&member] { member.set_frozen(false); });
    case Fault::kHangMember:
      member.hang(dice_.next());
      if (settings_.hangs_for_good && dice_.one_in(3)) return;
      return later([&member] { member.unhang(); });
    case Fault::kShrink:
      target_.add_members(-1);
      later([this] { target_.add_members(1); });
      [[fallthrough]];
    case Fault::kDrainMember:
      return target_.drain(member);
    case Fault::kSlowMember:
      slowness_[member.name()] = dice_.between(3, 30);
      return;
    case Fault::kLongTask:
      owed_a_long_task_.insert(member.name());
      return;
    default:
      world_.fabric.break_a_connection(member);
  }
}

// Nothing tells the peers of such a host until TCP gives up.
void Nemesis::cut_power(std::size_t host) {
  for (Process* process : target_.processes()) {
    if (process->host() == host) target_.kill(*process, dice_.spread(1s, 60s));
  }
  world_.disk.lose_power(host);
}

void Nemesis::partition() {
  const std::size_t hosts = settings_.hosts;
  if (hosts == 1) return;
  const std::size_t lonely = dice_.below(hosts);
  const std::size_t other = (lonely + dice_.between(1, hosts - 1)) % hosts;
  const bool from_all = dice_.one_in(2);
  const bool deaf = !dice_.one_in(4);
  const bool mute = !deaf || !dice_.one_in(4);
  announce(Fault::kPartition, fmt::format("host {} {}{} {}", lonely, deaf ? "<" : "", mute ? ">" : "",
                                          from_all ? "all" : fmt::format("host {}", other)));
  for (std::size_t host = 0; host < hosts; ++host) {
    if (host == lonely || (!from_all && host != other)) continue;
    if (deaf) world_.fabric.cut(host, lonely);
    if (mute) world_.fabric.cut(lonely, host);
  }
  later([this] {
    world_.scheduler.narrate("the network is whole");
    world_.fabric.heal();
  });
}

}  // namespace lockstep::sim
