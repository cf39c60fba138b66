#include "tests/simulator/nemesis.h"

#include <fmt/format.h>

#include <algorithm>

#include "job/timetable.h"
#include "tests/simulator/jobs.h"

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMostFaults = 12;

// A seed uses only some kinds, since all of them at once would keep the job from the states that few reach.
std::vector<Fault> choose_repertoire(Dice& dice) {
  std::vector<Fault> faults;
  const std::uint64_t odds = dice.pick({2, 4, 8});
  while (faults.empty()) {
    for (std::size_t kind = 0; kind < std::size(kFaultNames); ++kind) {
      if (dice.one_in(odds)) faults.push_back(static_cast<Fault>(kind));
    }
  }
  if (dice.one_in(2))
    faults.push_back(dice.pick({Fault::kKillWorker, Fault::kKillWorker, Fault::kKillCoordinator}));
  return faults;
}

}  // namespace

Nemesis::Nemesis(World& world, Cluster& cluster, const JobOrder& order, Witness witness)
    : world_(world),
      dice_(world.scheduler.dice()),
      cluster_(cluster),
      witness_(std::move(witness)),
      stall_after_(order.job.cluster.stall_after),
      total_steps_(Timetable(order.job.train, order.sample_count).total_steps()),
      longest_task_(dice_.spread(50us, 20ms)),
      repertoire_(choose_repertoire(dice_)),
      faults_left_(dice_.between(1, kMostFaults)) {
  const Duration longest_delay = dice_.spread(20us, 10ms);
  const std::uint64_t spike_odds = dice_.pick({20, 200, 20000});
  world.fabric.latency = [this, longest_delay, spike_odds] {
    return dice_.spread(10us, dice_.one_in(spike_odds) ? 200ms : longest_delay);
  };
  world.fabric.on_delivery = [this](const Delivery& delivery) {
    if (cue_ == Cue::kMessage && delivery.type == cue_message_)
      on_cue(Cue::kMessage, dice_.one_in(2) ? &delivery.from : &delivery.to);
  };
  arm();
}

void Nemesis::on_start(Process& process) {
  process.on_disk_change = [this, &process](const std::string& /*path*/) {
    on_cue(Cue::kDiskChange, &process);
  };
  process.task_time = [this, &process] {
    if (owed_a_long_task_.erase(process.name()) > 0) return dice_.spread(stall_after_, 4 * stall_after_);
    const auto slow = slowness_.find(process.name());
    return Duration(dice_.spread(10us, longest_task_) * (slow == slowness_.end() ? 1 : slow->second));
  };
}

void Nemesis::on_event(const JobEvent& event) {
  if (std::holds_alternative<event::Stepped>(event)) on_cue(Cue::kStep, nullptr);
  if (std::holds_alternative<event::Ended>(event)) crash_looping_ = false;
  if (crash_looping_ && std::holds_alternative<event::Began>(event)) {
    for (Process* worker : cluster_.workers()) cluster_.kill(*worker);
  }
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
  cue_message_ = dice_.below(std::variant_size_v<Message>);
  cues_to_go_ = dice_.between(1, cue_ == Cue::kStep ? total_steps_ / 3 + 1 : dice_.pick({1, 4, 16}));
  if (cue_ == Cue::kMoment) cues_to_go_ = 1;
  // A cue that does not come gives way to another.
  world_.scheduler.after(dice_.spread(cue_ == Cue::kMoment ? 10us : longest_task_, 200 * longest_task_),
                         [this, arming] {
                           if (arming != times_armed_ || cue_ == Cue::kStep) return;
                           cue_ == Cue::kMoment ? on_cue(Cue::kMoment, nullptr) : arm();
                         });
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

void Nemesis::announce(Fault fault, const std::string& target) {
  world_.scheduler.narrate(fmt::format("FAULT {} {}", kFaultNames[static_cast<std::size_t>(fault)], target));
  witness_(fault, target);
}

void Nemesis::later(Task task) {
  world_.scheduler.after(dice_.spread(dice_.one_in(2) ? 1ms : stall_after_ / 2, 4 * stall_after_),
                         std::move(task));
}

void Nemesis::strike(Fault fault, Process* near) {
  Process* coordinator = cluster_.coordinator();
  const std::vector<Process*> workers = cluster_.workers();
  if (coordinator == nullptr) return;
  Process* worker = near;
  if (std::ranges::find(workers, near) == workers.end())
    worker = workers.empty() ? nullptr : workers[dice_.below(workers.size())];

  switch (fault) {
    case Fault::kKillCoordinator:
      announce(fault, coordinator->name());
      return cluster_.kill(*coordinator);
    case Fault::kCrashLoop:
      announce(fault, "");
      crash_looping_ = true;
      return;
    case Fault::kKillRun:
      announce(fault, "");
      return cluster_.resume();
    case Fault::kAddWorker:
      announce(fault, "");
      return cluster_.add_workers(1);
    case Fault::kResizeJob: {
      const std::uint64_t size = dice_.between(1, 7);
      announce(fault, std::to_string(size));
      return cluster_.resize_job(size);
    }
    case Fault::kStopAndDrainAll:
      announce(fault, "");
      for (Process* each : workers) cluster_.drain(*each);
      return cluster_.stop_job();
    case Fault::kFreezeCoordinator:
      announce(fault, coordinator->name());
      coordinator->set_frozen(true);
      return later([coordinator] { coordinator->set_frozen(false); });
    case Fault::kHostLosesPower: {
      const std::size_t host = near != nullptr ? near->host() : dice_.below(cluster_.settings().hosts);
      announce(fault, std::to_string(host));
      return cut_power(host);
    }
    case Fault::kAllLosePower:
      announce(fault, "");
      for (std::size_t host = 0; host < cluster_.settings().hosts; ++host) cut_power(host);
      return;
    case Fault::kPartition:
      return partition();
    case Fault::kFillDisk:
      announce(fault, "");
      world_.disk.set_full(true);
      return later([this] { world_.disk.set_full(false); });
    case Fault::kCorruptCheckpoint:
      return corrupt_a_checkpoint();
    case Fault::kStopJob:
      announce(fault, "");
      return cluster_.stop_job();
    default:
      if (worker != nullptr) strike_worker(fault, *worker);
  }
}

void Nemesis::strike_worker(Fault fault, Process& worker) {
  announce(fault, worker.name());
  switch (fault) {
    case Fault::kKillWorker:
      return cluster_.kill(worker, dice_.spread(10us, 20ms));
    case Fault::kFreezeWorker:
      worker.set_frozen(true);
      if (dice_.one_in(3)) return;  // For good.
      return later([&worker] { worker.set_frozen(false); });
    case Fault::kHangWorker:
      worker.hang(dice_.next());
      if (dice_.one_in(3)) return;
      return later([&worker] { worker.unhang(); });
    case Fault::kShrink:
      cluster_.add_workers(-1);
      later([this] { cluster_.add_workers(1); });
      [[fallthrough]];
    case Fault::kDrainWorker:
      return cluster_.drain(worker);
    case Fault::kSlowWorker:
      slowness_[worker.name()] = dice_.between(3, 30);
      return;
    case Fault::kLongTask:
      owed_a_long_task_.insert(worker.name());
      return;
    default:
      world_.fabric.break_a_connection(worker);
  }
}

// Nothing tells the peers of such a host until TCP gives up.
void Nemesis::cut_power(std::size_t host) {
  for (Process* process : cluster_.processes()) {
    if (process->host() == host) cluster_.kill(*process, dice_.spread(1s, 60s));
  }
  world_.disk.lose_power(host);
}

void Nemesis::partition() {
  const std::size_t hosts = cluster_.settings().hosts;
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

void Nemesis::corrupt_a_checkpoint() {
  const std::unique_ptr<Files> files = world_.disk.mount(0);
  const CheckpointDir shelf(*files, kRunFolder);
  const std::vector<std::uint64_t> steps = shelf.steps();
  // The job's last is the model's source, and its damage is for a resume to find.
  if (steps.empty() || steps.back() == total_steps_) return;
  const std::string folder = shelf.folder(steps.back());
  const std::vector<std::string> names = files->list(folder);
  const std::string path = folder + "/" + names[dice_.below(names.size())];
  announce(Fault::kCorruptCheckpoint, path);
  world_.disk.corrupt(path);
}

}  // namespace lockstep::sim
