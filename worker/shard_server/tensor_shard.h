#pragma once

#include <array>
#include <map>

#include "actors/runtime.h"
#include "replication/replicated_shard.h"

namespace lockstep::servers {

// One server's slots of one tensor. For a tensor without lanes it also has the number of each client's last
// push to each slot. Those numbers move with their slots, so a push that is sent again to a new holder is
// applied to just the slots that lack it.
class TensorShard final : public replication::ReplicatedShard {
 public:
  TensorShard(const Runtime& runtime, std::shared_ptr<Shard> shard)
      : runtime_(runtime), shard_(std::move(shard)) {}

  const std::shared_ptr<Shard>& shard() const override { return shard_; }
  void unpack(const tables::SlotSet& slots, Shard::Contents contents) override {
    shard_->unpack(slots, std::move(contents));
  }
  void add_to(message::Parcel& parcel) const override;
  void take_from(const message::Parcel& parcel) override;

  // Records a push, and returns the slots that have not had it before.
  tables::SlotSet record_push(std::uint64_t client, std::uint64_t number);
  void forget_client(std::uint64_t client) { clients_.erase(client); }
  void forget_clients_silent_for(Duration time);

 private:
  struct ClientPushes {
    std::array<std::uint64_t, tables::kSlots> last{};
    Moment heard_at;
  };

  const Runtime& runtime_;
  std::shared_ptr<Shard> shard_;
  std::map<std::uint64_t, ClientPushes> clients_;
};

}  // namespace lockstep::servers
