#include "replication/generation_machine.h"

#include <algorithm>
#include <tuple>

namespace lockstep::replication {

GenerationMachine::GenerationMachine(Network& network, const Membership& membership, message::Generation last)
    : network_(network), membership_(membership), generation_(last) {}

std::optional<std::uint32_t> GenerationMachine::rank_of(PeerId peer) const {
  const auto found = ranks_.find(peer);
  return found == ranks_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<PeerId> GenerationMachine::free_to_leave() const {
  std::vector<PeerId> peers;
  if (membership_.staying() == membership_.members().size()) return peers;
  for (const auto& [peer, hello] : membership_.members()) {
    if (hello.draining && !ranks_.contains(peer)) peers.push_back(peer);
  }
  return peers;
}

void GenerationMachine::on_joined(PeerId peer) {
  if (phase_ != Phase::kFencing) return;
  awaited_.insert(peer);
  network_.send(peer, message::Fence{generation_});
}

// In a later phase its answer stays awaited, so that the generation goes no further without it.
void GenerationMachine::on_gone(PeerId peer) {
  if (phase_ != Phase::kFencing) return;
  awaited_.erase(peer);
  reports_.erase(peer);
}

bool GenerationMachine::receive(PeerId peer, const Message& message) {
  const bool is_the_answer =
      (phase_ == Phase::kFencing && std::holds_alternative<message::Fenced>(message)) ||
      (phase_ == Phase::kMoving && std::holds_alternative<message::Ready>(message)) ||
      (phase_ == Phase::kActivating && std::holds_alternative<message::Activated>(message));
  if (!is_the_answer || !is_of(message, generation_) || awaited_.erase(peer) == 0) return false;
  if (phase_ == Phase::kFencing) {
    reports_.emplace(peer, std::get<message::Fenced>(message));
  } else if (awaited_.empty()) {
    phase_ = phase_ == Phase::kMoving ? Phase::kReady : Phase::kActive;
  }
  return true;
}

void GenerationMachine::fence() {
  if (std::exchange(phase_, Phase::kFencing) == Phase::kFencing) return;
  ++generation_.number;
  awaited_.clear();
  reports_.clear();
  plan_ = {};
  ranks_.clear();
  for (const auto& [peer, hello] : membership_.members()) on_joined(peer);
}

std::vector<PeerId> GenerationMachine::in_order_of_choice(const Recovery& recovery,
                                                          const Rules& rules) const {
  std::vector<PeerId> peers;
  peers.reserve(reports_.size());
  for (const auto& [peer, report] : reports_) peers.push_back(peer);
  std::ranges::sort(peers, {}, [&](PeerId peer) {
    const message::Hello& hello = membership_.at(peer);
    const bool is_second_best = membership_.staying() > 0 && rules.is_preferred && !rules.is_preferred(hello);
    return std::tuple(hello.draining, is_second_best, !recovery.usable.contains(peer), peer);
  });
  return peers;
}

Holder GenerationMachine::as_holder(PeerId peer) const {
  const std::string& host = membership_.at(peer).host;
  const auto usable = plan_.recovery.usable.find(peer);
  if (usable == plan_.recovery.usable.end()) return {host};
  return {host, usable->second, usable->second & tables::slot_set(reports_.at(peer).owned)};
}

void GenerationMachine::plan(Recovery recovery, const Rules& rules) {
  const std::size_t willing = membership_.staying() > 0 ? membership_.staying() : recovery.usable.size();
  require(has_all_reports() && willing > 0, "a plan follows the reports, and has an owner");
  phase_ = Phase::kPlanned;
  plan_ = {.owner_count = std::min(willing, rules.most_owners), .recovery = std::move(recovery)};
  std::vector<Holder> holders;
  for (const PeerId peer : in_order_of_choice(plan_.recovery, rules)) {
    if (holders.size() >= plan_.owner_count && !plan_.recovery.usable.contains(peer)) continue;
    ranks_.emplace(peer, static_cast<std::uint32_t>(holders.size()));
    plan_.members.push_back(peer);
    holders.push_back(as_holder(peer));
  }
  plan_.slots = place_evenly(holders, plan_.owner_count, rules.replicas);
  if (!rules.may_put_off_moves || plan_.slots.moves == 0 || plan_.owner_count < holders.size()) return;
  if (std::optional<SlotPlan> as_held = place_as_held(holders)) {
    plan_.slots = std::move(*as_held);
    plan_.puts_off_moves = true;
  }
}

void GenerationMachine::start(message::Start start,
                              const std::function<void(PeerId, message::Start&)>& adapt) {
  require(phase_ == Phase::kPlanned, "a start follows a plan");
  phase_ = Phase::kMoving;
  start.generation = generation_;
  for (const PeerId peer : plan_.members) start.addresses.push_back(membership_.at(peer).address);
  start.owner_count = static_cast<std::uint32_t>(plan_.owner_count);
  start.owners = Array<std::uint16_t>::copy_of(plan_.slots.owners);
  start.copies = Array<std::uint16_t>::copy_of(plan_.slots.copies);
  if (!plan_.recovery.usable.empty()) start.sources = Array<std::uint16_t>::copy_of(plan_.slots.sources);
  start.steps = plan_.recovery.steps;
  for (const PeerId peer : plan_.members) {
    start.rank = ranks_.at(peer);
    start.keep = plan_.recovery.usable.contains(peer);
    if (adapt) adapt(peer, start);
    awaited_.insert(peer);
    network_.send(peer, start);
  }
}

// No work begins until every owner has dropped the slots that it lost. If one kept them through a fault, its
// next report would offer rows that have since been changed elsewhere.
void GenerationMachine::activate() {
  require(phase_ == Phase::kReady, "slots are dropped only once their new holders have them");
  phase_ = Phase::kActivating;
  for (const PeerId peer : plan_.members) network_.send(peer, message::Activate{generation_});
  awaited_.insert(plan_.owners().begin(), plan_.owners().end());
  std::erase_if(ranks_, [&](const auto& entry) { return entry.second >= plan_.owner_count; });
}

void GenerationMachine::send_to_owners(const Message& message) const {
  for (const PeerId peer : plan_.owners()) network_.send(peer, message);
}

}  // namespace lockstep::replication
