#include "replication/rebalance.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep::replication {
namespace {

constexpr std::uint16_t kNobody = tables::Placement::kNobody;

using Ranks = std::vector<std::uint16_t>;

// By slot, its old owner first.
std::vector<Ranks> holders_among(std::span<const Holder> members) {
  std::vector<Ranks> holders(tables::kSlots);
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    for (const std::uint16_t slot : tables::slot_list(members[rank].held)) {
      Ranks& ranks = holders[slot];
      ranks.insert(members[rank].owned[slot] ? ranks.begin() : ranks.end(), static_cast<std::uint16_t>(rank));
    }
  }
  return holders;
}

// Even shares of the slots. Those who ask first get the ones left over.
class Quotas {
 public:
  explicit Quotas(std::size_t members)
      : loads_(members), share_(tables::kSlots / members), left_over_(tables::kSlots % members) {}

  std::size_t load(std::size_t rank) const { return loads_[rank]; }
  bool has_room(std::size_t rank) const { return loads_[rank] < share_ + (left_over_ > 0 ? 1 : 0); }
  std::uint16_t give(std::size_t rank) {
    if (++loads_[rank] > share_ && left_over_ > 0) --left_over_;
    return static_cast<std::uint16_t>(rank);
  }

 private:
  std::vector<std::size_t> loads_;
  std::size_t share_;
  std::size_t left_over_;
};

Ranks choose_owners(const std::vector<Ranks>& holders, std::size_t count) {
  Ranks owners(tables::kSlots, kNobody);
  Quotas quotas(count);
  const auto leave_with = [&](std::size_t choice, std::size_t fewest_holders) {
    for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
      const Ranks& ranks = holders[slot];
      if (owners[slot] == kNobody && ranks.size() >= fewest_holders && quotas.has_room(ranks[choice]))
        owners[slot] = quotas.give(ranks[choice]);
    }
  };
  // A slot with one holder needs another anyway, so those are the ones to give away.
  leave_with(0, 2);
  leave_with(0, 1);
  leave_with(1, 2);
  std::size_t next = 0;
  for (std::uint16_t& owner : owners) {
    if (owner != kNobody) continue;
    while (!quotas.has_room(next)) ++next;
    owner = quotas.give(next);
  }
  return owners;
}

class CopyChooser {
 public:
  CopyChooser(std::span<const Holder> members, const std::vector<Ranks>& holders, const Ranks& owners)
      : members_(members), holders_(holders), owners_(owners), quotas_(members.size()) {
    for (const Holder& member : members)
      host_of_.push_back(hosts_.emplace(member.host, hosts_.size()).first->second);
  }

  Ranks choose() && {
    // A slot that goes to a new owner must not move twice.
    for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
      if (!members_[owners_[slot]].held[slot]) give(slot, lightest(slot, holders_[slot]));
    }
    for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
      const std::uint16_t holder = lightest(slot, holders_[slot]);
      if (holder != kNobody && quotas_.has_room(holder)) give(slot, holder);
    }
    Ranks everyone(members_.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
      if (copies_[slot] == kNobody) give(slot, next_with_room(slot));
      if (copies_[slot] == kNobody) give(slot, lightest(slot, holders_[slot]));
      if (copies_[slot] == kNobody) give(slot, lightest(slot, everyone));
    }
    return std::move(copies_);
  }

 private:
  bool suits(std::size_t slot, std::size_t rank) const {
    return hosts_.size() > 1 ? host_of_[rank] != host_of_[owners_[slot]] : rank != owners_[slot];
  }

  std::uint16_t lightest(std::size_t slot, const Ranks& among) const {
    std::uint16_t best = kNobody;
    for (const std::uint16_t rank : among) {
      if (suits(slot, rank) && (best == kNobody || quotas_.load(rank) < quotas_.load(best))) best = rank;
    }
    return best;
  }

  // Going round from the owner keeps its copies together, so that it has few to send to.
  std::uint16_t next_with_room(std::size_t slot) const {
    for (std::size_t i = 1; i < members_.size(); ++i) {
      const std::size_t rank = (owners_[slot] + i) % members_.size();
      if (suits(slot, rank) && quotas_.has_room(rank)) return static_cast<std::uint16_t>(rank);
    }
    return kNobody;
  }

  void give(std::size_t slot, std::uint16_t rank) {
    if (copies_[slot] == kNobody && rank != kNobody) copies_[slot] = quotas_.give(rank);
  }

  std::span<const Holder> members_;
  const std::vector<Ranks>& holders_;
  const Ranks& owners_;
  std::map<std::string, std::size_t> hosts_;
  std::vector<std::size_t> host_of_;
  Quotas quotas_;
  Ranks copies_ = Ranks(tables::kSlots, kNobody);
};

}  // namespace

SlotPlan place_evenly(std::span<const Holder> members, std::size_t owners, std::size_t replicas) {
  const std::vector<Ranks> holders = holders_among(members.first(owners));
  SlotPlan plan{choose_owners(holders, owners), Ranks(tables::kSlots, kNobody)};
  if (replicas > 1 && owners > 1)
    plan.copies = CopyChooser(members.first(owners), holders, plan.owners).choose();
  const std::vector<Ranks> sources = holders_among(members);
  for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
    plan.sources.push_back(sources[slot].empty() ? kNobody : sources[slot][0]);
    for (const std::uint16_t rank : {plan.owners[slot], plan.copies[slot]})
      plan.moves += rank != kNobody && !sources[slot].empty() && !members[rank].held[slot] ? 1 : 0;
  }
  return plan;
}

std::optional<SlotPlan> place_as_held(std::span<const Holder> members) {
  SlotPlan plan;
  for (const Ranks& ranks : holders_among(members)) {
    if (ranks.empty()) return std::nullopt;
    plan.owners.push_back(ranks[0]);
    plan.copies.push_back(ranks.size() > 1 ? ranks[1] : kNobody);
  }
  plan.sources = plan.owners;
  return plan;
}

}  // namespace lockstep::replication
