#include "coordinator/directory/server_group.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "worker/shard_server/saves.h"

namespace lockstep::servers {
namespace {

using replication::kHeartbeatEvery;

// For a server that has only lost its connection, before its slots are given up.
constexpr Duration kGraceTime = std::chrono::seconds(2);
constexpr Duration kPauseAfterSetback = 2 * kHeartbeatEvery;
constexpr unsigned kSetbacksOfANewcomer = 3;

std::vector<TensorEntry> entries_of(const std::vector<TensorStart>& tensors) {
  std::vector<TensorEntry> entries;
  entries.reserve(tensors.size());
  for (const TensorStart& tensor : tensors) entries.push_back(tensor.entry);
  return entries;
}

}  // namespace

// The roster has only the last generation that was activated, so a restarted directory may use a number
// again. The random group keeps the two apart.
ServerGroup::ServerGroup(Runtime& runtime, Network& network, RosterStore& store, Clients& clients,
                         Handlers handlers)
    : runtime_(runtime),
      network_(network),
      store_(store),
      clients_(clients),
      handlers_(std::move(handlers)),
      servers_(network,
               {.silence_limit = kSilenceLimit, .most_members = kMostServers, .sends_heartbeats = true},
               membership_handlers()),
      generations_(network, servers_,
                   {runtime.random(), static_cast<std::uint32_t>(store.roster().generation)}),
      state_(store.roster().tensors.empty() ? State::kRegrouping : State::kAwaitingReturn),
      last_loss_("a server did not come back after the coordinator's restart") {}

replication::Membership::Handlers ServerGroup::membership_handlers() {
  return {
      .joined =
          [this](PeerId peer, const message::Hello& hello) {
            handlers_.log(fmt::format("server {} joined", hello.name));
            generations_.on_joined(peer);
            rebalance_is_due_ = true;
          },
      .draining = [this](PeerId /*peer*/, const message::Hello& /*hello*/) { rebalance_is_due_ = true; },
      .released =
          [this](PeerId peer, const message::Hello& hello) {
            handlers_.log(fmt::format("server {} left", hello.name));
            generations_.on_gone(peer);
          },
      .lost = [this](PeerId peer, const message::Hello& hello,
                     const std::string& cause) { on_lost(peer, hello, cause); },
      .refused =
          [this](const message::Hello& hello, const std::string& cause) {
            handlers_.log(fmt::format("warning: turned server {} away: {}", quoted_text(hello.name), cause));
          }};
}

void ServerGroup::on_lost(PeerId peer, const message::Hello& hello, const std::string& cause) {
  const std::string loss = fmt::format("server {} was lost: {}", hello.name, cause);
  handlers_.log("warning: " + loss);
  if (generations_.phase() != Phase::kFencing && !generations_.rank_of(peer)) return;
  generations_.on_gone(peer);
  if (state_ == State::kUnavailable) return;
  last_loss_ = loss;
  lost_at_ = now_;
  regroup();
}

bool ServerGroup::is_in_a_long_move() const {
  return generations_.phase() == Phase::kMoving && setbacks_.count == 0 &&
         now_ > started_at_ + kHeartbeatEvery;
}

std::string ServerGroup::holdup() const {
  if (state_ == State::kAwaitingReturn) return "the coordinator has restarted, and waits for its servers";
  if (!has_servers()) return "no server has joined the cluster";
  if (setbacks_.count > 0) return "the servers cannot regroup: " + setbacks_.cause;
  const std::set<PeerId>& awaited = generations_.awaited();
  if (awaited.empty() || !servers_.contains(*awaited.begin())) return {};
  return "the servers are regrouping, and wait for " + name_of(*awaited.begin());
}

const Message* ServerGroup::receive(const NetworkEvent& event) {
  if (!servers_.receive(event)) return nullptr;
  const auto& [peer, message] = std::get<Received>(event);
  if (!is_of(message, generations_.generation()) || generations_.receive(peer, message)) return nullptr;
  // Once a new generation is due, what else goes wrong in this one is of no account.
  if (fence_is_due_ || !generations_.rank_of(peer)) return nullptr;
  if (const auto* summed = std::get_if<StepsSummed>(&message)) {
    on_summed(peer, *summed);
  } else if (const auto* failed = std::get_if<message::Failed>(&message)) {
    fail(peer, status_of(failed->error));
  } else if (const auto* broken = std::get_if<message::PeerLost>(&message)) {
    if (generations_.phase() == Phase::kMoving)
      set_back(peer, fmt::format("server {}: cannot fetch slots: {}", name_of(peer), broken->cause));
  } else {
    return &message;
  }
  return nullptr;
}

void ServerGroup::on_summed(PeerId peer, const StepsSummed& summed) {
  if (state_ != State::kServing) return;
  if (const auto step = steps_.on_summed(summed.tensor, generations_.rank_of(peer).value_or(0), summed.reach))
    generations_.send_to_owners(CommitSteps{summed.generation, summed.tensor, *step});
}

void ServerGroup::tick() {
  now_ += kHeartbeatEvery;
  servers_.tick();
}

void ServerGroup::regroup() {
  fence_is_due_ = true;
  if (state_ != State::kAwaitingReturn) state_ = State::kRegrouping;
}

void ServerGroup::rebalance_if_due() {
  if (rebalance_is_due_ && state_ != State::kRegrouping) regroup();
}

void ServerGroup::fail(PeerId peer, Status status) {
  if (peer != 0) status.text = fmt::format("server {}: {}", name_of(peer), status.text);
  handlers_.blame_request(status) ? regroup() : set_back(peer, status.text);
}

void ServerGroup::set_back(PeerId peer, const std::string& cause) {
  regroup();
  if (std::exchange(setbacks_.cause, cause) != cause) handlers_.log("warning: " + cause);
  not_before_ = now_ + kPauseAfterSetback;
  if (++setbacks_.count >= kSetbacksOfANewcomer && peer != 0 && !is_in_roster(peer))
    servers_.drop(peer, {cause, message::Dismiss::Reason::kRefused});
}

bool ServerGroup::is_in_roster(PeerId peer) const {
  return std::ranges::count(store_.roster().instances, servers_.at(peer).instance) > 0;
}

// If this directory's machine lost power, its servers heard nothing, and dial again only after their own
// limit.
bool ServerGroup::waits_for_return() const {
  const auto back = std::ranges::count_if(servers_.members(),
                                          [&](const auto& server) { return is_in_roster(server.first); });
  return std::cmp_less(back, store_.roster().instances.size()) && now_ <= kSilenceLimit + kGraceTime;
}

void ServerGroup::advance(const Load* load) {
  if (state_ == State::kAwaitingReturn && !waits_for_return()) state_ = State::kRegrouping;
  if (state_ != State::kRegrouping || now_ < not_before_) return;
  if (std::exchange(fence_is_due_, false)) generations_.fence();
  if (generations_.has_all_reports()) return start(load);
  if (generations_.phase() == Phase::kReady) return record_and_activate();
  if (generations_.phase() == Phase::kActive) publish();
}

// Clients may have pushed since any server that the roster lacks was left behind.
replication::Recovery ServerGroup::recover() const {
  replication::Reports reports = generations_.reports();
  std::erase_if(reports, [&](const auto& report) { return !is_in_roster(report.first); });
  std::vector<replication::KnownShard> shards;
  shards.reserve(store_.roster().tensors.size());
  for (const TensorEntry& entry : store_.roster().tensors)
    shards.push_back({entry.id, has_lanes(entry.spec)});
  return replication::find_recovery(shards, reports);
}

void ServerGroup::start(const Load* load) {
  rebalance_is_due_ = false;
  replication::Recovery recovery = recover();
  choose_tensors(recovery, load);
  const auto is_loaded = [](const TensorStart& tensor) { return !tensor.folder.empty(); };
  if (servers_.staying() == 0 || !(recovery.is_complete || std::ranges::all_of(tensors_, is_loaded)))
    return become_unavailable();

  replication::GenerationMachine::Rules rules;
  for (const auto& [peer, hello] : servers_.members()) {
    if (!hello.draining) rules.replicas = std::max<std::size_t>(rules.replicas, hello.replicas);
  }
  generations_.plan(std::move(recovery), rules);
  release_drained_servers();
  started_at_ = now_;
  generations_.start({.tensors = tensors_});
}

// A load replaces the tensors of the same names, and all of them if rows are lost.
void ServerGroup::choose_tensors(const replication::Recovery& recovery, const Load* load) {
  const std::vector<TensorEntry>& held = store_.roster().tensors;
  tensors_.clear();
  for (std::size_t t = 0; t < held.size(); ++t) tensors_.push_back({held[t], recovery.steps[t].step});
  if (load == nullptr || std::ranges::count(held, load->request, &TensorEntry::made_by) > 0) return;

  const std::vector<SaveManifest::Tensor>& saved = load->manifest.tensors;
  std::set<std::string> replaced;
  for (const SaveManifest::Tensor& tensor : saved) replaced.insert(tensor.spec.name);
  std::erase_if(tensors_, [&](const TensorStart& tensor) {
    return !recovery.is_complete || replaced.contains(tensor.entry.spec.name);
  });
  const std::string folder = fmt::format("{}/{}", load->folder, load->manifest.folder);
  for (std::size_t t = 0; t < saved.size(); ++t) {
    tensors_.push_back({{runtime_.random(), saved[t].spec, load->request},
                        saved[t].step,
                        tensor_folder(folder, t),
                        saved[t].files});
  }
}

void ServerGroup::become_unavailable() {
  for (const PeerId peer : generations_.free_to_leave())
    last_loss_ = fmt::format("server {} was stopped", name_of(peer));
  release_drained_servers();
  View view{.generation = generations_.generation(), .tensors = store_.roster().tensors};
  if (!view.tensors.empty()) {
    if (now_ < lost_at_ + kGraceTime) {
      not_before_ = now_ + kHeartbeatEvery;
      return;
    }
    view.loss =
        fmt::format("part of every tensor is gone, since {}; load a save, or drop them all", last_loss_);
    if (view.loss != clients_.view().loss) handlers_.log("error: " + view.loss);
  }
  state_ = State::kUnavailable;
  setbacks_ = {};
  clients_.publish(std::move(view));
}

// Nobody drops a slot or a replaced tensor until the roster says that others have it.
void ServerGroup::record_and_activate() {
  Roster roster{generations_.generation().number, {}, entries_of(tensors_)};
  for (const PeerId peer : generations_.plan().owners())
    roster.instances.push_back(servers_.at(peer).instance);
  store_.write(std::move(roster), [this](const Status& status) {
    if (is_error(status)) return fail(0, status);
    if (fence_is_due_) return;
    generations_.activate();
    release_drained_servers();
  });
}

void ServerGroup::publish() {
  const replication::GenerationMachine::Plan& plan = generations_.plan();
  state_ = State::kServing;
  setbacks_ = {};
  steps_.clear();
  for (const TensorStart& tensor : tensors_) steps_.add(tensor.entry.id, tensor.step, plan.owner_count);
  View view{.generation = generations_.generation(),
            .owners = Array<std::uint16_t>::copy_of(plan.slots.owners),
            .copies = Array<std::uint16_t>::copy_of(plan.slots.copies),
            .tensors = entries_of(std::exchange(tensors_, {}))};
  for (const PeerId peer : plan.owners()) {
    view.names.push_back(name_of(peer));
    view.addresses.push_back(servers_.at(peer).address);
  }
  if (view.names != clients_.view().names)
    handlers_.log(fmt::format("the tensors are on {}", counted(plan.owner_count, "server")));
  clients_.publish(std::move(view));
}

void ServerGroup::release_drained_servers() {
  for (const PeerId peer : generations_.free_to_leave()) servers_.release(peer);
}

void ServerGroup::on_added(const TensorEntry& entry) {
  steps_.add(entry.id, 0, generations_.plan().owner_count);
  clients_.add_tensor(entry);
}

void ServerGroup::on_dropped(std::uint64_t tensor) {
  steps_.drop(tensor);
  clients_.drop_tensor(tensor);
  for (const auto& [peer, hello] : servers_.members())
    network_.send(peer, DropTensor{generations_.generation(), tensor});
  // With the last tensor that had lost rows gone, the servers can serve again.
  if (state_ == State::kUnavailable && store_.roster().tensors.empty()) regroup();
}

}  // namespace lockstep::servers
