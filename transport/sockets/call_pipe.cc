#include "transport/sockets/call_pipe.h"

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace lockstep::sockets {
namespace {

constexpr std::size_t kMostWaitingCalls = 2048;

// A packet of `data`, with room for one descriptor.
struct Packet {
  explicit Packet(std::string& data) : body{data.data(), data.size()} {}
  Packet(const Packet&) = delete;
  Packet& operator=(const Packet&) = delete;

  iovec body;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> rights{};
  msghdr header{
      .msg_iov = &body, .msg_iovlen = 1, .msg_control = rights.data(), .msg_controllen = rights.size()};
};

}  // namespace

CallForwarder::CallForwarder(EventLoop& loop) : loop_(loop) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw os_failure("create", "a socket");
  near_end_ = storage::Descriptor(ends[0]);
  far_end_ = storage::Descriptor(ends[1]);
}

void CallForwarder::forward(Call call) {
  if (waiting_.size() == kMostWaitingCalls) waiting_.pop_front();
  waiting_.push_back(std::move(call));
  if (waiting_.size() == 1) send_waiting();
}

void CallForwarder::send_waiting() {
  for (; !waiting_.empty(); waiting_.pop_front()) {
    Packet packet(waiting_.front().hello);
    const int socket = waiting_.front().socket.get();
    cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
    *rights = {.cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &socket, sizeof socket);
    if (sendmsg(near_end_.get(), &packet.header, MSG_NOSIGNAL) < 0 && errno == EAGAIN) {
      return loop_.after(std::chrono::milliseconds(10), [this, alive = std::weak_ptr(alive_)] {
        if (!alive.expired()) send_waiting();
      });
    }
  }
}

CallReceiver::CallReceiver(EventLoop& loop, int pipe, std::function<void(Call)> on_call)
    : pipe_(pipe), on_call_(std::move(on_call)), watch_(loop.watch(pipe)) {
  watch_->when_readable([this] { receive(); });
}

void CallReceiver::receive() {
  std::string hello(Call::kLargestHello, '\0');
  Packet packet(hello);
  const ssize_t size = recvmsg(pipe_, &packet.header, MSG_CMSG_CLOEXEC);
  if (size == 0) return;  // The daemon is gone.
  watch_->when_readable([this] { receive(); });
  const cmsghdr* rights = size > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr;
  if (rights == nullptr) return;
  int socket = -1;
  std::memcpy(&socket, CMSG_DATA(rights), sizeof socket);
  on_call_({storage::Descriptor(socket), hello.substr(0, static_cast<std::size_t>(size))});
}

}  // namespace lockstep::sockets
