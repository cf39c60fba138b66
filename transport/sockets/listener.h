#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "actors/event_loop.h"
#include "transport/sockets/socket_address.h"

namespace lockstep::sockets {

// A caller that has sent its first TLS record, and has proved nothing yet.
struct Call {
  static constexpr std::size_t kLargestHello = 5 + (std::size_t{1} << 14);

  storage::Descriptor socket;
  std::string hello;  // That record, which has been taken from the socket.
};

// A port. It holds each caller, at the cost of a descriptor, until that has sent a ClientHello.
class Listener {
 public:
  // A caller is dropped once it has been silent for `patience`, or when it is the oldest of `most_waiting`.
  Listener(EventLoop& loop, const SocketAddress& address, Duration patience, std::size_t most_waiting,
           std::function<void(Call)> on_call);

  SocketAddress address() const { return SocketAddress::local_end(socket_.get()); }

 private:
  struct Caller {
    Call call;
    std::unique_ptr<EventLoop::Watch> watch;
  };

  void accept_all();
  void admit(storage::Descriptor socket);
  void read_hello(std::uint64_t number);

  EventLoop& loop_;
  Duration patience_;
  std::size_t most_waiting_;
  std::function<void(Call)> on_call_;
  storage::Descriptor socket_;
  std::unique_ptr<EventLoop::Watch> watch_;
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, Caller> waiting_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

// Throws, with the cause and a remedy, if it cannot.
storage::Descriptor open_port(const SocketAddress& address);

}  // namespace lockstep::sockets
