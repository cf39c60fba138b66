#pragma once

#include <map>
#include <span>
#include <vector>

#include "store/tables/placement.h"
#include "transport/messages/network.h"

// Which steps fenced members can go on from, and whose state is of use.
namespace lockstep::replication {

using Reports = std::map<PeerId, message::Fenced>;

// What the coordinator knows of a shard that must be recovered.
struct KnownShard {
  std::uint64_t id = 0;
  // Without steps, each holder applies pushes by itself, and any holder's state is of use.
  bool has_steps = true;
  std::uint64_t committed = 0;  // As far as the coordinator remembers.
};

struct Recovery {
  std::vector<message::ShardStep> steps;  // In the order of the known shards.
  // For each member whose state is of use: the slots of which it can have every shard at its step.
  std::map<PeerId, tables::SlotSet> usable;
  bool is_complete = true;  // Every slot has a holder.
};

// A step is committed only once every holder has its gradient. So all can finish a step that any of them has
// applied, and also one that all have the gradient of. Each shard goes to the latest such step at which every
// slot has a holder. The caller leaves out the reports of members that are out of date.
Recovery find_recovery(std::span<const KnownShard> shards, const Reports& reports);

}  // namespace lockstep::replication
