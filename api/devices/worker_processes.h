#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/child_process.h"
#include "transport/tls/token.h"

namespace lockstep {

// Whether a signal that follows the first asks to stop at once. One that comes very soon is the same request,
// relayed by a parent such as `timeout`, and a terminal that closes may send SIGHUP more than once.
inline bool is_second_request(int signal, std::chrono::nanoseconds since_first) {
  return signal != SIGHUP && since_first > std::chrono::milliseconds(200);
}

// The child processes of `lockstep run`. None outlives it, however it ends.
class WorkerProcesses {
 public:
  struct Exit {
    std::string name;
    std::size_t seat = 0;
    std::string how;            // Such as "was killed by signal 9 (Killed)".
    std::optional<int> status;  // None if a signal killed it.
  };

  // Each seat has its own device.
  WorkerProcesses(std::string coordinator, Token token, std::vector<std::string> devices, std::size_t threads,
                  bool trusted_network)
      : coordinator_(std::move(coordinator)),
        token_(std::move(token)),
        devices_(std::move(devices)),
        threads_(threads),
        trusted_network_(trusted_network) {}

  // Call it from the main thread. Returns its name.
  std::string start(std::size_t seat);
  // Does nothing if it has already been reaped.
  void kill(const std::string& name) const;
  // As ChildProcess has it; zero once it has been reaped.
  std::chrono::nanoseconds time_starved(const std::string& name) const;
  // Those that have ended since the last call.
  std::vector<Exit> reap();
  void kill_all();

  bool empty() const { return children_.empty(); }
  // The sum over the seats of the most memory that a reaped process held.
  std::uint64_t peak_bytes() const;

 private:
  struct Child {
    std::size_t seat = 0;
    std::unique_ptr<ChildProcess> process;
  };

  std::string coordinator_;
  Token token_;
  std::vector<std::string> devices_;
  std::size_t threads_;
  bool trusted_network_;
  std::size_t started_ = 0;
  std::map<std::string, Child> children_;
  std::map<std::size_t, std::uint64_t> peaks_;
};

}  // namespace lockstep
