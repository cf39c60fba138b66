#include "tests/simulator/servers/cluster.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::sim::servers {
namespace {

using namespace std::chrono_literals;

// Longer than a passing freeze.
constexpr Duration kProbeEvery = 30s;

void allow_any_folder(const std::string& /*folder*/) {}

// Of all that there is of the slots, whatever the order of their rows.
std::uint64_t digest_of(const Shard& shard, const tables::SlotSet& slots) {
  const auto hash_of = [](const Array<float>& floats) { return hash64(floats.bytes().text()); };
  const Shard::Contents contents = shard.pack(slots);
  std::uint64_t sum = 0;
  for (const DensePiece& piece : contents.state.dense) sum += scatter(piece.first + hash_of(piece.values));
  for (const TableRows& rows : contents.state.tables) {
    const std::size_t stride = shard.row_floats(0);
    for (std::size_t r = 0; r < rows.ids.size(); ++r)
      sum += scatter(rows.ids[r] + hash_of(rows.values.slice(r * stride, stride)));
  }
  for (const TableRows& waiting : contents.waiting) {
    for (std::size_t r = 0; r < waiting.counts.size(); ++r)
      sum += scatter(waiting.ids[r]) * waiting.counts[r];
  }
  return sum;
}

}  // namespace

Cluster::Cluster(World& world, const Scenario& scenario, Audit& audit)
    : world_(world),
      scenario_(scenario),
      audit_(audit),
      operator_process_(world.scheduler, world.disk, "operator", scenario.hosts),
      operator_(world, operator_process_, scenario, audit, *this),
      servers_wanted_(static_cast<std::ptrdiff_t>(scenario.servers)) {}

Cluster::~Cluster() {
  for (Node& node : nodes_) halt(node, {});
  operator_process_.kill();
  world_.scheduler.clear();
}

void Cluster::run(Nemesis* nemesis) {
  nemesis_ = nemesis;
  start_directory();
  restaff();
  probe_servers();
  View seen;
  while (!operator_.is_done() && !audit_.has_failed() && world_.scheduler.run_next()) {
    const View& view = directory_->directory->view();
    if (view.generation.number > 0 && (view.generation != seen.generation ||
                                       view.names.size() != seen.names.size() || view.loss != seen.loss))
      audit_.see_view(seen = view);
  }
}

Cluster::Node& Cluster::start(const std::string& role, std::size_t host) {
  Node& node = nodes_.emplace_back();
  node.process = std::make_unique<Process>(world_.scheduler, world_.disk,
                                           fmt::format("{}-{}", role, nodes_.size()), host);
  world_.scheduler.narrate(fmt::format("{} starts on host {}", node.process->name(), host));
  if (nemesis_ != nullptr) nemesis_->on_start(*node.process);
  return node;
}

void Cluster::start_directory() {
  Node& node = *(directory_ = &start("coordinator", 0));
  Network& network = world_.fabric.attach(*node.process);
  node.directory = std::make_shared<Directory>(
      *node.process,
      [this, &node](const Crashed& crashed) { audit_.see_error_exit(*node.process, crashed.error); }, network,
      Directory::Settings{"/servers.json", allow_any_folder,
                          [this](const std::string& line) { audit_.see_log(line); }});
  network.deliver_to(node.directory->address<NetworkEvent>());
  network.listen(kDirectoryAddress);
  node.directory->tell(Directory::Tick{});
}

void Cluster::start_server() {
  Node& node = start("server", ++servers_started_ % scenario_.hosts);
  Process& process = *node.process;
  audit_.meet_server(process);
  node.counted = true;
  node.engine = std::make_unique<Engine>(process, cpu_kernels(), 1);
  process.on_progress = [&node] { node.engine->note_progress(); };
  Network& control = world_.fabric.attach(process);
  node.server = std::make_shared<Server>(
      process, control, world_.fabric.attach(process), *node.engine,
      Server::Settings{process.name(), kDirectoryAddress, "any:0", fmt::format("host-{}", process.host()),
                       scenario_.replicas, allow_any_folder,
                       [this, &process](const std::string& line) {
                         world_.scheduler.narrate(process.name() + " logs: " + line);
                       }},
      [this, &process](const std::optional<Error>& error) {
        if (error && process.is_alive()) audit_.see_error_exit(process, *error);
        kill(process, {});
      });
  node.server->tell(Server::Open{});
}

void Cluster::start_trainer(std::uint32_t lane, bool is_successor) {
  Node& node = start("trainer", lane % scenario_.hosts);
  node.lane = lane;
  const auto on_step = [this] {
    operator_.on_step();
    if (nemesis_ != nullptr) nemesis_->on_step();
  };
  const auto on_exit = [this, &node](bool finished) {
    if (!finished) return kill(*node.process, {});
    halt(node, {});
    ++lanes_finished_;
    operator_.on_step();
  };
  node.trainer =
      std::make_unique<Trainer>(world_, *node.process, scenario_, audit_,
                                Trainer::Settings{trainers_started_++, lane, is_successor, on_step, on_exit});
}

void Cluster::start_trainers() {
  for (std::uint32_t lane = 0; lane < scenario_.lanes; ++lane) start_trainer(lane, false);
}

void Cluster::stop_trainers() {
  ++times_stopped_;
  lanes_finished_ = 0;
  for (Node& node : nodes_) {
    if (node.trainer) halt(node, {});
  }
}

void Cluster::after_a_restart_time(Task task) {
  world_.scheduler.after(world_.scheduler.dice().spread(1ms, scenario_.longest_restart), std::move(task));
}

void Cluster::restaff() {
  after_a_restart_time([this] {
    while (std::ranges::count(nodes_, true, &Node::counted) < servers_wanted_) start_server();
  });
}

// As a liveness probe does, it replaces a server that stays frozen.
void Cluster::probe_servers() {
  for (Process* server : members()) {
    const bool frozen = !server->is_running();
    if (std::exchange(node_of(server->name()).failed_a_probe, frozen) && frozen) kill(*server, {});
  }
  world_.scheduler.after(kProbeEvery, [this] { probe_servers(); });
}

void Cluster::halt(Node& node, Duration notice) {
  if (!node.process->is_alive()) return;
  world_.scheduler.narrate(node.process->name() + " ends");
  node.counted = false;
  node.process->kill();
  world_.fabric.detach(*node.process, notice);
}

void Cluster::kill(Process& process, Duration notice) {
  if (!process.is_alive()) return;
  Node& node = node_of(process.name());
  halt(node, notice);
  if (node.server) return restaff();
  if (node.directory) return after_a_restart_time([this] { start_directory(); });
  after_a_restart_time([this, lane = node.lane, times_stopped = times_stopped_] {
    if (times_stopped == times_stopped_) start_trainer(lane, true);
  });
}

void Cluster::drain(Process& server) {
  Node& node = node_of(server.name());
  node.server->tell(Server::Drain{});
  node.counted = false;
  restaff();
}

void Cluster::add_members(std::ptrdiff_t count) {
  servers_wanted_ += count;
  restaff();
}

void Cluster::suffer(Fault own, Nemesis& nemesis) {
  const std::vector<Process*> trainers = alive(&Node::trainer);
  if (trainers.empty()) return;
  Dice& dice = world_.scheduler.dice();
  Process& trainer = *trainers[dice.below(trainers.size())];
  nemesis.announce(own, trainer.name());
  if (own == Fault::kKillClient) return kill(trainer, dice.spread(10us, 20ms));
  if (own == Fault::kBreakClientConnection)
    return static_cast<void>(world_.fabric.break_a_connection(trainer));
  trainer.set_frozen(true);
  nemesis.later([&trainer] { trainer.set_frozen(false); });
}

Cluster::Node& Cluster::node_of(const std::string& name) {
  return *std::ranges::find(nodes_, name, [](const Node& node) { return node.process->name(); });
}

template <class Has>
std::vector<Process*> Cluster::alive(const Has& has) const {
  std::vector<Process*> found;
  for (const Node& node : nodes_) {
    if (node.process->is_alive() && node.*has) found.push_back(node.process.get());
  }
  return found;
}

Process* Cluster::coordinator() const {
  return directory_->process->is_alive() ? directory_->process.get() : nullptr;
}

std::vector<Process*> Cluster::members() const { return alive(&Node::server); }
std::vector<Process*> Cluster::processes() const { return alive(&Node::process); }

const Shard* Cluster::settled_shard(std::size_t rank, const TensorSpec& spec) {
  const Routing& routing = operator_.routing();
  const Node& node = node_of(routing.view.names[rank]);
  const auto* tensor = node.server->tensor(routing.view.generation, routing.find(spec.name)->id);
  if (tensor == nullptr || std::ranges::any_of(node.engine->activity(), &Engine::Activity::busy))
    return nullptr;
  return spec.lanes == 0 || tensor->step() == scenario_.steps ? tensor->state()->shard().get() : nullptr;
}

void Cluster::check_copies() {
  const Routing& routing = operator_.routing();
  for (std::size_t holder = 0; holder < routing.held.size(); ++holder) {
    for (std::size_t owner = 0; owner < routing.held.size(); ++owner) {
      const tables::SlotSet slots = routing.owned[owner] & routing.held[holder];
      for (const TensorSpec& spec : scenario_.trained) {
        const Shard* original = settled_shard(owner, spec);
        const Shard* copy = settled_shard(holder, spec);
        if (owner == holder || slots.none() || original == nullptr || copy == nullptr) continue;
        audit_.count("copies_compared");
        if (digest_of(*original, slots) != digest_of(*copy, slots))
          audit_.violate(fmt::format("the two copies of {} differ", spec.name));
      }
    }
    const Shard* counts = settled_shard(holder, counter_spec(kSharedCounter, false));
    for (std::uint64_t trainer = 0; counts != nullptr && trainer < trainers_started_; ++trainer) {
      std::vector<std::uint64_t> ids = counter_ids(trainer);
      std::erase_if(ids, [&](std::uint64_t id) { return !routing.held[holder][tables::slot_of(id)]; });
      const std::string counter = Trainer::shared_counter_of(trainer);
      audit_.check_counter(counter, audit_.floor_of(counter),
                           counts->rows(0, Array<std::uint64_t>::copy_of(ids)).span());
    }
  }
}

}  // namespace lockstep::sim::servers
