#include "coordinator/directory/clients.h"

#include <fmt/format.h>

namespace lockstep::servers {

void Clients::admit(PeerId peer, const ClientHello& hello, const DirectoryStatus& status) {
  if (ids_.size() >= kMostClients) {
    network_.send(peer, message::Dismiss{fmt::format("the cluster has {} clients", kMostClients),
                                         message::Dismiss::Reason::kDropped});
    return network_.close(peer);
  }
  ids_[peer] = hello.client;
  detector_.watch(peer);
  if (has_view()) network_.send(peer, view_);
  network_.send(peer, status);
}

void Clients::remove(PeerId peer) {
  ids_.erase(peer);
  detector_.forget(peer);
  network_.close(peer);
}

std::vector<PeerId> Clients::tick(const DirectoryStatus& status) {
  send_to_all(status);
  return detector_.tick();
}

void Clients::publish(View view) {
  view_ = std::move(view);
  send_to_all(view_);
}

void Clients::add_tensor(const TensorEntry& entry) {
  view_.tensors.push_back(entry);
  send_to_all(AddTensor{view_.generation, entry});
}

void Clients::drop_tensor(std::uint64_t id) {
  std::erase_if(view_.tensors, [&](const TensorEntry& each) { return each.id == id; });
  send_to_all(DropTensor{view_.generation, id});
}

void Clients::send_to_all(const Message& message) const {
  for (const auto& [peer, id] : ids_) network_.send(peer, message);
}

}  // namespace lockstep::servers
