#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "transport/sockets/listener.h"

// A daemon hands a call over to the child process whose key it names, before any TLS is spoken. So both
// answer on one port, and the daemon has no part in what follows.
namespace lockstep::sockets {

// The daemon's end.
class CallForwarder {
 public:
  explicit CallForwarder(EventLoop& loop);

  // For the child's CallReceiver. It can be taken once.
  storage::Descriptor take_far_end() { return std::move(far_end_); }
  // It never blocks. If the child has left too many calls waiting, the oldest is dropped.
  void forward(Call call);

 private:
  void send_waiting();

  EventLoop& loop_;
  storage::Descriptor near_end_;
  storage::Descriptor far_end_;
  std::deque<Call> waiting_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

// The child's end. The descriptor stays the caller's.
class CallReceiver {
 public:
  CallReceiver(EventLoop& loop, int pipe, std::function<void(Call)> on_call);

 private:
  void receive();

  int pipe_;
  std::function<void(Call)> on_call_;
  std::unique_ptr<EventLoop::Watch> watch_;
};

}  // namespace lockstep::sockets
