#pragma once

#include <memory>
#include <optional>
#include <string>

#include "actors/supervisor.h"
#include "coordinator/queue/daemon_log.h"

namespace lockstep::sockets {
class CallForwarder;
}

namespace lockstep::queue {

// All that a daemon knows of its machine, but for the network. The simulator has one of its own.
class DaemonHost {
 public:
  virtual ~DaemonHost() = default;

  virtual Runtime& runtime() = 0;
  virtual Supervisor& supervisor() = 0;
  virtual double unix_time() = 0;
  virtual void log(const LogRecord& record) = 0;
  // For handing calls over to a child. Null where there are no sockets.
  virtual std::shared_ptr<sockets::CallForwarder> open_call_pipe() = 0;
  // Keeps others from listening there for as long as the result lives. Throws if another already does.
  virtual std::shared_ptr<void> hold_port(const std::string& address) = 0;

  // The rest may block, so they are for a work queue.

  // What a full disk refuses is lost.
  virtual void append_to_log(const std::string& path, const std::string& text) = 0;
  virtual std::string read_log(const std::string& path, std::uint64_t offset, std::size_t most_bytes) = 0;
  // Why the folder's disk cannot take a little more, if it cannot.
  virtual std::optional<Error> disk_fault(const std::string& folder) = 0;
  // The IP address of HOST:PORT; empty if it is loopback, or has none.
  virtual std::string outside_host_of(const std::string& address) = 0;
};

// The real one. Destroy it after the daemon, and before the loop.
std::unique_ptr<DaemonHost> make_daemon_host(EventLoop& loop);

}  // namespace lockstep::queue
