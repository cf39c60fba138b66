#pragma once

#include <memory>
#include <optional>

#include "replication/uplink.h"

namespace lockstep::cluster {

// The actor that takes one command at a time to the coordinator. Every command is safe to repeat, so it sends
// the same one again on each new connection.
class CommandSender : public Actor<CommandSender> {
 public:
  struct Ask {
    queue::Command command;
    // With this, a coordinator that is away is waited for without limit, and this hears why.
    Address<std::string> on_waiting;
  };

  // `on_outcome` hears once of each command. That the coordinator cannot be reached comes as Refused.
  CommandSender(Runtime& runtime, Network& network, std::string coordinator,
                Address<queue::Outcome> on_outcome);

  void on(Ask ask);
  void on(NetworkEvent event);

 private:
  struct Pending {
    queue::CommandRequest request;
    Address<std::string> on_waiting;
    Duration unanswered{0};  // On the present connection.
    std::optional<Moment> failing_since;
  };

  void send();
  void tick();
  void lose(const Disconnected& end);
  void finish(queue::Outcome outcome);

  Network& network_;
  Address<queue::Outcome> on_outcome_;
  std::shared_ptr<replication::Uplink> uplink_;
  std::uint64_t last_id_ = 0;
  std::optional<Pending> pending_;
};

}  // namespace lockstep::cluster
