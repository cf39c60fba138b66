#include "tests/simulator/jobs/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/job/coordinator.h"
#include "job/batch_schedule.h"
#include "job/early_stop.h"
#include "worker/trainer/worker.h"

namespace lockstep::sim::jobs {

namespace {

using namespace std::chrono_literals;

constexpr Duration kJoinTime = 40s;

// The real journal, in memory that outlives the process. SQLite's own recovery is taken on trust: each change
// is first made to meet the simulated disk, where the process may die or find no room, and is then whole.
class JournalOnDisk final : public Journal {
 public:
  JournalOnDisk(storage::Files& files, std::shared_ptr<Journal> journal)
      : files_(files), journal_(std::move(journal)) {}

  std::vector<JobRecord> jobs() override { return journal_->jobs(); }
  void add(const JobOrder& order) override { on_disk().add(order); }
  void record(std::uint64_t job, const GenerationRecord& generation) override {
    on_disk().record(job, generation);
  }
  void finish(std::uint64_t job, const event::Ended& ended) override { on_disk().finish(job, ended); }

 private:
  Journal& on_disk() {
    files_.replace("/journal", "a page");
    return *journal_;
  }

  storage::Files& files_;
  std::shared_ptr<Journal> journal_;
};

}  // namespace

Cluster::Cluster(World& world, JobOrder order, Settings settings, Observer observer)
    : world_(world),
      order_(std::move(order)),
      settings_(settings),
      observer_(std::move(observer)),
      workers_wanted_(static_cast<std::ptrdiff_t>(order_.job.cluster.workers)) {}

Cluster::~Cluster() {
  for (Node& node : nodes_) node.process->kill();
  world_.scheduler.clear();
}

Duration Cluster::restart_time() const {
  return world_.scheduler.dice().spread(1ms, settings_.longest_restart);
}

Cluster::Node& Cluster::start(const std::string& role, std::size_t host) {
  Node& node = nodes_.emplace_back();
  node.process = std::make_unique<Process>(world_.scheduler, world_.disk,
                                           fmt::format("{}-{}", role, nodes_.size()), host);
  node.network = &world_.fabric.attach(*node.process);
  node.engine = std::make_unique<Engine>(*node.process, node.kernels, 1);
  node.process->on_progress = [&node] { node.engine->note_progress(); };
  world_.scheduler.narrate(fmt::format("{} starts on host {}", node.process->name(), host));
  if (observer_.on_start) observer_.on_start(*node.process);
  return node;
}

Cluster::Node& Cluster::node_of(const std::string& name) {
  return *std::ranges::find(nodes_, name, [](const Node& node) { return node.process->name(); });
}

void Cluster::resume(Duration pause) {
  running_ = false;
  for (Node& node : nodes_) halt(node, {});
  journal_.reset();
  ++runs_;
  start_coordinator(pause);
}

void Cluster::start_coordinator(Duration pause) {
  world_.scheduler.after(pause + restart_time(), [this, run = runs_] {
    if (run != runs_) return;
    Node& node = start("coordinator", 0);
    coordinator_ = &node;
    node.process->post([this, &node] {
      try {
        open_job(node);
      } catch (const Error& error) {
        if (node.process->is_alive()) hear(event::Ended{event::Ended::How::kFailed, {}, error});
      }
    });
  });
}

void Cluster::find_checkpoint(storage::Files& files) {
  const checkpoint::CheckpointDir checkpoints(files, order_.job.output.dir);
  std::vector<std::string> damage;
  order_.checkpoint = checkpoints.latest_sound(damage);
  if (observer_.on_resume) observer_.on_resume(order_.checkpoint, damage);
  checkpoints.clear_after(order_.checkpoint ? order_.checkpoint->progress.step : 0);
}

void Cluster::open_job(Node& node) {
  if (!journal_) {
    find_checkpoint(node.process->files());
    if (!node.process->is_alive()) return;
    if (order_.checkpoint && is_final(order_.job.train, *order_.checkpoint,
                                      BatchSchedule(order_.job.train, order_.sample_count).total_steps()))
      return hear(event::Ended{event::Ended::How::kDone, order_.checkpoint});
    journal_ = open_journal(":memory:");
  } else if (order_.valid || order_.feed) {
    // The journal lacks the samples to validate on, so the job is ordered again, as a cluster does it.
    std::vector<std::string> damage;
    order_.checkpoint =
        checkpoint::CheckpointDir(node.process->files(), order_.job.output.dir).latest_sound(damage);
  }
  node.network->deliver_to([&node](NetworkEvent event) { node.coordinator->tell(std::move(event)); });
  node.network->listen(address());
  node.coordinator = std::make_shared<Coordinator>(
      *node.process, *node.network, *node.engine,
      std::make_shared<JournalOnDisk>(node.process->files(), journal_),
      [this, &node](const JobEvent& event) { node.process->post([this, event] { hear(event); }); });
  node.coordinator->tell(Coordinator::Open{
      journal_->jobs().empty() || order_.valid || order_.feed ? std::optional(order_) : std::nullopt});
  running_ = true;
  for (Node& other : nodes_) {
    if (other.counted) expect_to_join(other);
  }
  restaff();
}

void Cluster::restaff() {
  world_.scheduler.after(restart_time(), [this] {
    if (!running_ || coordinator() == nullptr) return;
    while (std::ranges::count(nodes_, true, &Node::counted) < workers_wanted_) start_worker();
  });
}

void Cluster::start_worker() {
  Node& node = start("worker", ++workers_started_ % settings_.hosts);
  node.counted = true;
  node.worker = std::make_shared<Worker>(*node.process, *node.network, *node.engine,
                                         Worker::Settings{node.process->name(), address(), "any:0",
                                                          fmt::format("host-{}", node.process->host())},
                                         [this, &node](const Worker::Left& left) {
                                           if (left.error && observer_.on_error_exit)
                                             observer_.on_error_exit(*node.process, *left.error);
                                           kill(*node.process, {});
                                         });
  node.worker->tell(Worker::Join{});
  expect_to_join(node);
}

// One that freezes before a coordinator knows of it is the supervisor's to find.
void Cluster::expect_to_join(Node& worker) {
  worker.joined = false;
  world_.scheduler.after(kJoinTime, [this, &worker, coordinator = coordinator_] {
    if (coordinator == coordinator_ && !worker.joined) kill(*worker.process, {});
  });
}

void Cluster::hear(const JobEvent& event) {
  if (const auto* joined = std::get_if<event::WorkerJoined>(&event)) node_of(joined->name).joined = true;
  if (const auto* lost = std::get_if<event::WorkerLost>(&event)) {
    Node& node = node_of(lost->name);
    node.counted = false;
    if (settings_.kills_dropped_workers) halt(node, {});
    restaff();
  }
  if (std::holds_alternative<event::Ended>(event)) running_ = crash_looping_ = false;
  observer_.on_event(event);
  if (!crash_looping_ || !std::holds_alternative<event::Began>(event)) return;
  for (Process* worker : members()) kill(*worker, {});
}

void Cluster::halt(Node& node, Duration notice) {
  if (!node.process->is_alive()) return;
  world_.scheduler.narrate(node.process->name() + " ends");
  node.counted = false;
  node.process->kill();
  world_.fabric.detach(*node.process, notice);
  // Not now, since one of its tasks may be running.
  world_.scheduler.after({}, [&node] {
    node.worker.reset();
    node.coordinator.reset();
    node.engine.reset();
  });
}

void Cluster::kill(Process& process, Duration notice) {
  if (!process.is_alive()) return;
  Node& node = node_of(process.name());
  halt(node, notice);
  &node == coordinator_ ? start_coordinator() : restaff();
}

void Cluster::drain(Process& worker) {
  Node& node = node_of(worker.name());
  node.worker->tell(Worker::Drain{});
  node.counted = false;
  restaff();
}

void Cluster::add_members(std::ptrdiff_t count) {
  workers_wanted_ += count;
  restaff();
}

void Cluster::suffer(Fault own, Nemesis& nemesis) {
  if (own == Fault::kCorruptCheckpoint) return corrupt_a_checkpoint(nemesis);
  if (own == Fault::kFlipBit) return flip_a_bit(nemesis);
  if (own == Fault::kResizeJob) {
    const std::uint64_t size = world_.scheduler.dice().between(1, 7);
    nemesis.announce(own, std::to_string(size));
    return resize_job(size);
  }
  nemesis.announce(own, "");
  if (own == Fault::kCrashLoop) crash_looping_ = true;
  if (own == Fault::kKillRun) resume();
  if (own == Fault::kStopAndDrainAll) {
    for (Process* worker : members()) drain(*worker);
  }
  if (own == Fault::kStopAndDrainAll || own == Fault::kStopJob) stop_job();
}

void Cluster::corrupt_a_checkpoint(Nemesis& nemesis) {
  const std::unique_ptr<storage::Files> files = world_.disk.mount(0);
  const checkpoint::CheckpointDir checkpoints(*files, order_.job.output.dir);
  const std::vector<std::uint64_t> steps = checkpoints.steps();
  // The job's last is the model's source, and its damage is for a resume to find.
  const TrainSettings& train = order_.job.train;
  if (steps.empty() || steps.back() == BatchSchedule(train, order_.sample_count).total_steps()) return;
  if (train.early_stop.patience > 0) {
    std::vector<std::string> damage;
    const std::optional<checkpoint::Checkpoint> sound = checkpoints.latest_sound(damage);
    if (!sound || !damage.empty() || has_run_out_of_patience(train, sound->validation)) return;
  }
  const std::string folder = checkpoints.folder(steps.back());
  const std::vector<std::string> names = files->list(folder);
  const std::string path = folder + "/" + names[world_.scheduler.dice().below(names.size())];
  nemesis.announce(Fault::kCorruptCheckpoint, path);
  world_.disk.corrupt(path);
}

// Only a job that checks every step promises to catch it, and only if a majority is sound.
void Cluster::flip_a_bit(Nemesis& nemesis) {
  const std::vector<Process*> workers = members();
  if (workers.empty() || double_checks_in(order_.job, 1) == 0 || std::exchange(has_flipped_, true)) return;
  Dice& dice = world_.scheduler.dice();
  const std::string& name = workers[dice.below(workers.size())]->name();
  nemesis.announce(Fault::kFlipBit, name);
  node_of(name).kernels->flip(dice.below(32), 1);
}

void Cluster::resize_job(std::uint64_t workers) {
  if (coordinator() == nullptr || !coordinator_->coordinator) return;
  coordinator_->coordinator->tell(JobDriver::Resize{workers});
  // Never fewer, since a coordinator that dies may forget the new size.
  add_members(std::max<std::ptrdiff_t>(0, static_cast<std::ptrdiff_t>(workers) - workers_wanted_));
}

void Cluster::stop_job() {
  if (coordinator() != nullptr && coordinator_->coordinator)
    coordinator_->coordinator->tell(JobDriver::Stop{});
}

Process* Cluster::coordinator() const {
  return coordinator_ != nullptr && coordinator_->process->is_alive() ? coordinator_->process.get() : nullptr;
}

std::vector<Process*> Cluster::members() const {
  std::vector<Process*> all = processes();
  std::erase(all, coordinator());
  return all;
}

std::vector<Process*> Cluster::processes() const {
  std::vector<Process*> all;
  for (const Node& node : nodes_) {
    if (node.process->is_alive()) all.push_back(node.process.get());
  }
  return all;
}

}  // namespace lockstep::sim::jobs
