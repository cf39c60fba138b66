#pragma once

#include <functional>
#include <map>
#include <string>

#include "replication/failure_detector.h"

namespace lockstep::replication {

// The coordinator's list of its members: who has joined, who is draining, and who has died, frozen or stuck.
class Membership {
 public:
  struct Settings {
    Duration silence_limit{};
    std::size_t most_members = SIZE_MAX;
    // Whether one whose heartbeats show no progress for the silence limit is dropped too.
    bool drops_stuck_members = false;
    // For members that watch their coordinator for silence.
    bool sends_heartbeats = false;
  };

  // Each is called once the list has changed.
  struct Handlers {
    std::function<void(PeerId, const message::Hello&)> joined;
    std::function<void(PeerId, const message::Hello&)> draining;
    std::function<void(PeerId, const message::Hello&)> released;
    std::function<void(PeerId, const message::Hello&, const std::string& cause)> lost;
    std::function<void(const message::Hello&, const std::string& cause)> refused;
  };

  Membership(Network& network, Settings settings, Handlers handlers);

  // In the order in which they joined.
  const std::map<PeerId, message::Hello>& members() const { return members_; }
  bool contains(PeerId peer) const { return members_.contains(peer); }
  const message::Hello& at(PeerId peer) const { return members_.at(peer); }
  // How many are not draining.
  std::size_t staying() const { return members_.size() - draining_; }

  // Returns whether the event is a member's message that its owner should see as well.
  bool receive(const NetworkEvent& event);
  // Call it once a heartbeat.
  void tick();

  // As if it had asked to leave.
  void drain(PeerId peer);
  // Sends it away, with no blame.
  void release(PeerId peer);
  // Sends it away, as lost. It does nothing to a peer that is no member.
  void drop(PeerId peer, const message::Dismiss& why);
  void drop(PeerId peer, const std::string& cause) {
    drop(peer, {cause, message::Dismiss::Reason::kDropped});
  }
  // Releases all that have joined or will join, and calls no handler any more.
  void close();

 private:
  void admit(PeerId peer, const message::Hello& hello);
  message::Hello remove(PeerId peer, const message::Dismiss& why);

  Network& network_;
  Settings settings_;
  Handlers handlers_;
  FailureDetector detector_;
  std::map<PeerId, message::Hello> members_;
  std::size_t draining_ = 0;
  bool closed_ = false;
};

}  // namespace lockstep::replication
