#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

namespace lockstep {
class Network;
class Runtime;
namespace tls {
class Token;
}
}  // namespace lockstep

namespace lockstep::devices {

struct WorkerOptions {
  std::string coordinator;
  std::string token_file;
  std::string device = "auto";
  std::size_t threads = 0;  // 0 for every core.
  std::string name;
  bool trusted_network = false;
  std::string listen = "127.0.0.1:0";  // For other workers,
  std::string advertise;               // and the host that they dial, if that is another.
  std::chrono::seconds patience{60};   // For a coordinator that it has lost.
};
// Puts something between a worker and its network, such as a benchmark's delay.
using NetworkLayer = std::function<std::unique_ptr<Network>(Runtime&, std::unique_ptr<Network>)>;
// Serves one job, on a device that is not "auto". Returns the exit status, when the job dismisses it or a
// signal stops it.
int serve_as_member(const WorkerOptions& options, const tls::Token& token, const NetworkLayer& layer = {});

std::string host_name();

}  // namespace lockstep::devices
