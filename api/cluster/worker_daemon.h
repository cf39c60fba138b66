#pragma once

#include <memory>
#include <optional>

#include "actors/child_link.h"
#include "api/cluster/addresses.h"
#include "api/devices/device_probe.h"
#include "transport/messages/network.h"
#include "transport/sockets/listener.h"

namespace lockstep::service {

// The actor of a worker's daemon. It stays in touch with the coordinator, and runs a child process for the
// job that it is given. Losing the coordinator does not disturb that child.
class WorkerDaemon : public Actor<WorkerDaemon> {
 public:
  struct Settings {
    std::string name;
    std::string coordinator;
    DeviceReport device;
    std::size_t threads = 0;
    std::vector<std::string> roots;
    PeerPort port;  // With no name to look up in `listen`.
  };

  struct Open {};
  // Hand the job over, and leave.
  struct Drain {};

  // From its own timers and offloaded work.
  struct Tick {};
  struct Dial {};
  struct Resolved {
    std::string outside_host;  // Empty if it is loopback.
    std::string failure;
  };

  WorkerDaemon(EventLoop& loop, Network& network, Settings settings,
               const Address<std::optional<Error>>& on_leaving);

  void on(Open);
  void on(Drain);
  void on(Tick);
  void on(Dial);
  void on(const Resolved& resolved);
  void on(NetworkEvent event);

 private:
  void lose(const std::string& cause);
  void obey();
  void hold_port();
  void start_child();
  void help_to_read(const std::string& exchange);
  void hear(const Json& event);
  void on_exit(const std::string& how);
  void report();
  void note(const std::string& message) const;

  EventLoop& loop_;
  Network& network_;
  Settings settings_;
  Address<std::optional<Error>> on_leaving_;
  message::Enlist self_;
  message::Standing& standing_ = self_.standing;
  std::unique_ptr<WorkQueue> resolver_;

  PeerId coordinator_ = 0;
  bool welcomed_ = false;
  unsigned silent_seconds_ = 0;
  unsigned seconds_alone_ = 0;
  unsigned failed_dials_ = 0;
  std::string last_cause_;

  message::Duty wanted_;
  std::unique_ptr<ChildLink> child_;
  std::optional<Listener> held_port_;
  int signalled_ = 0;  // What the child has been sent.
  Json last_word_;
  std::string exchange_;
  std::unique_ptr<ChildLink> reader_;
};

}  // namespace lockstep::service
