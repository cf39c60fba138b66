#include "transport/sockets/listener.h"

#include <fmt/format.h>

#include <cerrno>
#include <utility>

#include "base/error.h"

namespace lockstep::sockets {
namespace {

constexpr std::size_t kRecordHeaderBytes = 5;
constexpr char kHandshakeRecord = 22;

// As far as its first bytes tell.
std::size_t size_of_record(const std::string& start) {
  if (start.size() < kRecordHeaderBytes) return kRecordHeaderBytes;
  return kRecordHeaderBytes + 256 * std::size_t{static_cast<unsigned char>(start[3])} +
         static_cast<unsigned char>(start[4]);
}

}  // namespace

storage::Descriptor open_port(const SocketAddress& address) {
  storage::Descriptor socket = address.listen();
  if (socket.is_open()) return socket;
  std::string cause = std::generic_category().message(errno);
  if (errno == EADDRINUSE) cause = "the port is in use";
  if (errno == EADDRNOTAVAIL) cause = "the host is not this one";
  throw bad_input({}, fmt::format("cannot listen on {}: {}", address.text(), cause),
                  "choose another port, or an address of this machine");
}

Listener::Listener(EventLoop& loop, const SocketAddress& address, Duration patience, std::size_t most_waiting,
                   std::function<void(Call)> on_call)
    : loop_(loop),
      patience_(patience),
      most_waiting_(most_waiting),
      on_call_(std::move(on_call)),
      socket_(open_port(address)),
      watch_(loop.watch(socket_.get())) {
  watch_->when_readable([this] { accept_all(); });
}

void Listener::accept_all() {
  constexpr unsigned kCallsInTurn = 16;
  for (unsigned taken = 0; taken < kCallsInTurn; ++taken) {
    storage::Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket.is_open()) {
      admit(std::move(socket));
    } else if (errno == EMFILE || errno == ENFILE) {
      // The port stays readable, so watching it would spin.
      if (!waiting_.empty()) waiting_.erase(waiting_.begin());
      return loop_.after(std::chrono::milliseconds(10), [this, alive = std::weak_ptr(alive_)] {
        if (!alive.expired()) accept_all();
      });
    } else {
      break;
    }
  }
  watch_->when_readable([this] { accept_all(); });
}

// The oldest makes room, so that callers who say nothing cannot keep out those who will.
void Listener::admit(storage::Descriptor socket) {
  if (waiting_.size() >= most_waiting_) waiting_.erase(waiting_.begin());
  const std::uint64_t number = ++last_number_;
  std::unique_ptr<EventLoop::Watch> watch = loop_.watch(socket.get());
  waiting_.emplace(number, Caller{{std::move(socket)}, std::move(watch)});
  loop_.after(patience_, [this, number, alive = std::weak_ptr(alive_)] {
    if (alive.expired()) return;
    read_hello(number);  // It may be this process that was slow.
    waiting_.erase(number);
  });
  read_hello(number);
}

void Listener::read_hello(std::uint64_t number) {
  const auto caller = waiting_.find(number);
  if (caller == waiting_.end()) return;
  auto& [socket, hello] = caller->second.call;
  while (hello.size() < size_of_record(hello)) {
    std::string more(size_of_record(hello) - hello.size(), '\0');
    const ssize_t count = recv(socket.get(), more.data(), more.size(), 0);
    if (count < 0 && errno == EAGAIN)
      return caller->second.watch->when_readable([this, number] { read_hello(number); });
    if (count > 0) hello.append(more, 0, static_cast<std::size_t>(count));
    if (count <= 0 || hello[0] != kHandshakeRecord || size_of_record(hello) > Call::kLargestHello)
      return static_cast<void>(waiting_.erase(caller));
  }
  Call call = std::move(caller->second.call);
  waiting_.erase(caller);
  on_call_(std::move(call));
}

}  // namespace lockstep::sockets
