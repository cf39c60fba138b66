#pragma once

#include <memory>
#include <optional>

#include "actors/event_loop.h"
#include "api/cluster/cluster_address.h"
#include "base/json.h"
#include "transport/messages/network.h"

namespace lockstep::service {

// A command's connection to the coordinator. Every request is safe to repeat, so it dials again when it must.
class Remote {
 public:
  explicit Remote(const ClusterAddress& cluster);

  // Returns the result, or throws the coordinator's error.
  Json ask(const std::string& verb, const Json& arguments = Json::object());
  // For a command that waits: from now on, a coordinator that is away is waited for without limit.
  void be_patient() { patient_ = true; }
  // Sleeps a little longer each time.
  void pause();

 private:
  // With nothing, `cause_` says why.
  std::optional<std::string> exchange(const message::Request& request, Duration limit);
  void run_for(Duration limit);

  std::string address_;
  EventLoop loop_;
  std::unique_ptr<Network> network_;
  PeerId peer_ = 0;
  std::uint64_t last_request_ = 0;
  std::uint64_t turn_ = 0;
  std::optional<std::string> reply_;
  Disconnected end_;
  Duration pause_ = std::chrono::milliseconds(10);
  bool patient_ = false;
};

}  // namespace lockstep::service
