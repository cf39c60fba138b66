#pragma once

#include <map>
#include <memory>

#include "store/shard.h"
#include "transport/messages/messages.h"

namespace lockstep::replication {

// A shard whose slots can move between members, with whatever must move with them.
class ReplicatedShard {
 public:
  virtual ~ReplicatedShard() = default;

  // These two are called on the queue that owns the shard.
  virtual const std::shared_ptr<Shard>& shard() const = 0;
  virtual void unpack(const tables::SlotSet& slots, Shard::Contents contents) = 0;

  // These two are called on the actors' thread, for a parcel that leaves and for one that arrives.
  virtual void add_to(message::Parcel& /*parcel*/) const {}
  virtual void take_from(const message::Parcel& /*parcel*/) {}
};

// By id.
using Shards = std::map<std::uint64_t, std::shared_ptr<ReplicatedShard>>;

}  // namespace lockstep::replication
