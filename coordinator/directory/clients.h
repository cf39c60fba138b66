#pragma once

#include <map>

#include "replication/failure_detector.h"
#include "worker/shard_server/requests.h"

namespace lockstep::servers {

// The directory's connected clients, and the view that they have been given.
class Clients {
 public:
  explicit Clients(Network& network) : network_(network) {}

  bool contains(PeerId peer) const { return ids_.contains(peer); }
  std::uint64_t id_of(PeerId peer) const { return ids_.at(peer); }
  // False until the first is published.
  bool has_view() const { return view_.generation.number > 0; }
  const View& view() const { return view_; }

  // `status` is its first heartbeat.
  void admit(PeerId peer, const ClientHello& hello, const DirectoryStatus& status);
  void heard_from(PeerId peer) { detector_.heard_from(peer); }
  void remove(PeerId peer);
  // Sends each a heartbeat, and returns those that have fallen silent.
  std::vector<PeerId> tick(const DirectoryStatus& status);

  void publish(View view);
  void add_tensor(const TensorEntry& entry);
  void drop_tensor(std::uint64_t id);

 private:
  void send_to_all(const Message& message) const;

  Network& network_;
  replication::FailureDetector detector_{kSilenceLimit};
  std::map<PeerId, std::uint64_t> ids_;
  View view_;
};

}  // namespace lockstep::servers
