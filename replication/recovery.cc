#include "replication/recovery.h"

#include <algorithm>
#include <set>

namespace lockstep::replication {
namespace {

// The members' reports of one shard.
using Holders = std::map<PeerId, const message::ShardReport*>;
using Usable = std::map<PeerId, tables::SlotSet>;

bool can_reach(const message::ShardReport& report, std::uint64_t step) {
  return report.step <= step && step <= report.reach;
}

// Moves that were cut short leave a member with more slots of some shards than of others.
Usable slots_of_every_shard(std::span<const KnownShard> shards,
                            const std::map<std::uint64_t, Holders>& holders, const Reports& reports) {
  Usable usable;
  for (const auto& [peer, report] : reports) {
    tables::SlotSet slots = shards.empty() ? tables::SlotSet() : ~tables::SlotSet();
    for (const KnownShard& shard : shards) {
      const Holders& of_shard = holders.at(shard.id);
      slots &= of_shard.contains(peer) ? tables::slot_set(of_shard.at(peer)->held) : tables::SlotSet();
    }
    if (slots.any()) usable.emplace(peer, slots);
  }
  return usable;
}

std::uint64_t choose_step(const KnownShard& shard, const Holders& holders, const Usable& usable) {
  if (usable.empty()) return shard.committed;
  std::set<std::uint64_t, std::greater<>> steps;
  std::uint64_t common_reach = UINT64_MAX;
  for (const auto& [peer, slots] : usable) {
    steps.insert(holders.at(peer)->step);
    common_reach = std::min(common_reach, holders.at(peer)->reach);
  }
  if (!shard.has_steps) return *steps.begin();
  steps.insert({common_reach, shard.committed});
  const auto has_every_slot = [&](std::uint64_t step) {
    tables::SlotSet covered;
    for (const auto& [peer, slots] : usable) {
      if (can_reach(*holders.at(peer), step)) covered |= slots;
    }
    return covered.all();
  };
  const auto latest = std::ranges::find_if(steps, has_every_slot);
  return latest != steps.end() ? *latest : *steps.begin();
}

}  // namespace

Recovery find_recovery(std::span<const KnownShard> shards, const Reports& reports) {
  std::map<std::uint64_t, Holders> holders;
  for (const KnownShard& shard : shards) holders.try_emplace(shard.id);
  for (const auto& [peer, report] : reports) {
    for (const message::ShardReport& shard : report.shards) holders[shard.id][peer] = &shard;
  }

  Recovery recovery{.usable = slots_of_every_shard(shards, holders, reports)};
  for (const KnownShard& shard : shards) {
    const Holders& of_shard = holders.at(shard.id);
    const std::uint64_t step = choose_step(shard, of_shard, recovery.usable);
    recovery.steps.push_back({shard.id, step});
    if (!shard.has_steps) continue;
    std::erase_if(recovery.usable,
                  [&](const auto& entry) { return !can_reach(*of_shard.at(entry.first), step); });
  }
  tables::SlotSet covered;
  for (const auto& [peer, slots] : recovery.usable) covered |= slots;
  recovery.is_complete = shards.empty() || covered.all();
  return recovery;
}

}  // namespace lockstep::replication
