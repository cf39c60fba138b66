#pragma once

#include <memory>

#include "actors/event_loop.h"
#include "api/cluster/cluster_address.h"
#include "api/cluster/command_sender.h"

namespace lockstep::cluster {

// A connection to the coordinator for a program that can wait, such as a command in a shell.
class Client {
 public:
  explicit Client(const ClusterAddress& address);

  // commands.capnp says which Result each command has. Throws the coordinator's error.
  template <class Result>
  Result ask(queue::Command command) {
    queue::Outcome outcome = outcome_of(std::move(command));
    require(std::holds_alternative<Result>(outcome), "the coordinator answers the command that was sent");
    return std::get<Result>(std::move(outcome));
  }

  // For a command that waits: from now on, a coordinator that is away is waited for without limit.
  void be_patient() { patient_ = true; }
  // Sleeps a little longer each time.
  void pause();

 private:
  queue::Outcome outcome_of(queue::Command command);

  EventLoop loop_;
  std::unique_ptr<Network> network_;
  std::shared_ptr<CommandSender> sender_;
  queue::Outcome outcome_;
  Duration pause_ = std::chrono::milliseconds(10);
  bool patient_ = false;
};

}  // namespace lockstep::cluster
