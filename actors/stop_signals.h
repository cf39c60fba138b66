#pragma once

#include <chrono>
#include <csignal>
#include <vector>

namespace lockstep {

// The signals that ask a process to save its work and stop. SIGHUP is one, unless `nohup` has had it ignored.
inline const std::vector<int>& stop_signals() {
  static const std::vector<int> signals = [] {
    struct sigaction on_hangup{};
    sigaction(SIGHUP, nullptr, &on_hangup);
    return on_hangup.sa_handler == SIG_IGN ? std::vector{SIGINT, SIGTERM}
                                           : std::vector{SIGINT, SIGTERM, SIGHUP};
  }();
  return signals;
}

// Whether a signal that follows the first asks to stop at once. One that comes very soon is the same request,
// relayed by a parent such as `timeout`, and a terminal that closes may send SIGHUP more than once.
inline bool is_second_request(int signal, std::chrono::nanoseconds since_first) {
  return signal != SIGHUP && since_first > std::chrono::milliseconds(200);
}

}  // namespace lockstep
