#include "worker/shard_server/tensor_shard.h"

#include <algorithm>

namespace lockstep::servers {

void TensorShard::add_to(message::Parcel& parcel) const {
  for (const auto& [client, pushes] : clients_) {
    const auto numbers = Array<std::uint64_t>::allocate(parcel.slots.size());
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = pushes.last[parcel.slots[i]];
    parcel.last_pushes.push_back({client, numbers});
  }
}

void TensorShard::take_from(const message::Parcel& parcel) {
  for (auto& [client, pushes] : clients_) {
    for (const std::uint16_t slot : parcel.slots) pushes.last.at(slot) = 0;
  }
  for (const auto& [client, numbers] : parcel.last_pushes) {
    if (numbers.size() != parcel.slots.size())
      throw failure("a peer sent a record of pushes of the wrong size");
    ClientPushes& pushes = clients_[client];
    pushes.heard_at = runtime_.now();
    for (std::size_t i = 0; i < numbers.size(); ++i) pushes.last.at(parcel.slots[i]) = numbers[i];
  }
}

// A client's pushes arrive in order, and so do those that it sends again.
tables::SlotSet TensorShard::record_push(std::uint64_t client, std::uint64_t number) {
  ClientPushes& pushes = clients_[client];
  pushes.heard_at = runtime_.now();
  tables::SlotSet unseen = ~tables::SlotSet();
  for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
    if (pushes.last[slot] >= number) unseen.reset(slot);
    pushes.last[slot] = std::max(pushes.last[slot], number);
  }
  return unseen;
}

void TensorShard::forget_clients_silent_for(Duration time) {
  std::erase_if(clients_, [&](const auto& entry) { return runtime_.now() - entry.second.heard_at > time; });
}

}  // namespace lockstep::servers
