#pragma once

#include <functional>
#include <optional>
#include <string>

#include "replication/failure_detector.h"

namespace lockstep::replication {

// The actor that keeps a process connected to its coordinator: it dials, times the heartbeats, notices
// silence, and dials again. Its owner calls it directly and is called back directly, on the actors' thread.
class Uplink : public Actor<Uplink> {
 public:
  enum class State : std::uint8_t {
    kClosed,
    kDialling,   // Nothing has come on this connection yet.
    kConnected,  // The coordinator has answered.
    kPausing,    // Until it dials again.
  };

  struct Settings {
    std::string address;
    Duration silence_limit = Duration::max();
    Duration period = kHeartbeatEvery;
    Duration longest_pause = std::chrono::milliseconds(500);
  };

  struct Handlers {
    Task greet;  // Sends the first message of a new connection.
    Task beat;   // Sends a heartbeat. It is called once a period, with or without a connection.
    // Another dial follows, unless it calls close() or throws.
    std::function<void(const Disconnected& end, bool was_connected)> lost;
  };

  // From its own timers.
  struct Tick {};
  struct Dial {};

  Uplink(Runtime& runtime, Address<Crashed> supervisor, Network& network, Settings settings,
         Handlers handlers);

  // Call it once.
  void open();
  // What was sent still goes out, and no handler is called any more.
  void close();
  // Gives the connection up, as if it had broken.
  void reconnect(const std::string& cause) { lose({peer_, cause}); }

  // Without a connection, the message is dropped.
  void send(Message message);
  // Whether the event is of the present connection.
  bool carries(const NetworkEvent& event) const;
  // Returns the message, if the event is one from the coordinator.
  std::optional<Message> receive(NetworkEvent event);

  State state() const { return state_; }
  const std::string& coordinator() const { return settings_.address; }
  bool has_ever_connected() const { return has_ever_connected_; }
  // How long it has not been connected, counted in ticks.
  Duration time_alone() const { return time_alone_; }

  void on(Tick tick);
  void on(Dial dial);

 private:
  void dial();
  void hang_up();
  void lose(const Disconnected& end);

  Network& network_;
  Settings settings_;
  Handlers handlers_;
  FailureDetector detector_;
  State state_ = State::kClosed;
  PeerId peer_ = 0;
  bool has_ever_connected_ = false;
  unsigned failed_dials_ = 0;
  Duration time_alone_{0};
};

}  // namespace lockstep::replication
