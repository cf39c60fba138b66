#include "actors/supervisor.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>

#include "actors/event_loop.h"
#include "base/storage/descriptor.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// What goes before each frame.
using FrameSize = std::uint32_t;

std::string framed(const Bytes& frame) {
  const auto size = static_cast<FrameSize>(frame.size());
  return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(frame.text());
}

// Reads one end of a channel. Each call is a task of its own, and none is made once this is gone.
class FrameReader {
 public:
  FrameReader(EventLoop& loop, int socket, std::function<void(const Bytes&)> on_frame, Task at_end)
      : loop_(loop),
        socket_(socket),
        on_frame_(std::move(on_frame)),
        at_end_(std::move(at_end)),
        watch_(loop.watch(socket)) {
    watch_->when_readable([this] { read(); });
  }

  Task while_alive(Task task) const {
    return [alive = std::weak_ptr(alive_), task = std::move(task)] {
      if (!alive.expired()) task();
    };
  }

 private:
  void read() {
    std::array<char, 1 << 16> block{};
    const ssize_t count = recv(socket_, block.data(), block.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
      return loop_.post(while_alive(at_end_));
    unread_.append(block.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
    for (FrameSize size = 0; unread_.size() >= sizeof size; unread_.erase(0, sizeof size + size)) {
      std::memcpy(&size, unread_.data(), sizeof size);
      if (unread_.size() - sizeof size < size) break;
      if (!on_frame_) continue;
      loop_.post(while_alive(
          [hear = on_frame_, frame = Bytes::copy_of(unread_.data() + sizeof size, size)] { hear(frame); }));
    }
    watch_->when_readable([this] { read(); });
  }

  EventLoop& loop_;
  int socket_;
  std::function<void(const Bytes&)> on_frame_;
  Task at_end_;
  std::string unread_;
  std::unique_ptr<EventLoop::Watch> watch_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

class RealChild final : public Child {
 public:
  RealChild(EventLoop& loop, const ChildCommand& command, Supervisor::Handlers handlers,
            storage::Descriptor near_end, const storage::Descriptor& far_end)
      : loop_(loop),
        on_exit_(std::move(handlers.on_exit)),
        socket_(std::move(near_end)),
        process_(command, far_end.get()),
        reader_(std::make_unique<FrameReader>(loop, socket_.get(), std::move(handlers.on_frame),
                                              [this] { await_exit(100us); })) {}

  pid_t pid() const override { return process_.pid(); }

  void send(const Bytes& frame) override {
    const std::string bytes = framed(frame);
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 ? errno == EAGAIN : std::cmp_less(sent, bytes.size())) signal(SIGKILL);
  }

  void signal(int number) override { process_.signal(number); }
  Duration time_starved() const override { return process_.time_starved(); }

  ChildExit kill_and_wait() override {
    reader_.reset();
    signal(SIGKILL);
    return process_.wait();
  }

 private:
  // The channel closes as the child exits. That needs no handler for SIGCHLD, which a library must not take,
  // but a driver may then hold the exit up for seconds.
  void await_exit(Duration pause) {
    if (const std::optional<ChildExit> exit = process_.poll()) return std::exchange(on_exit_, {})(*exit);
    loop_.after(pause,
                reader_->while_alive([this, pause] { await_exit(std::min<Duration>(2 * pause, 100ms)); }));
  }

  EventLoop& loop_;
  std::function<void(const ChildExit&)> on_exit_;
  storage::Descriptor socket_;
  ChildProcess process_;
  std::unique_ptr<FrameReader> reader_;
};

class RealSupervisor final : public Supervisor {
 public:
  explicit RealSupervisor(EventLoop& loop) : loop_(loop) {}

  std::unique_ptr<Child> start(const ChildCommand& command, Handlers handlers) override {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw os_failure("create", "a socket");
    return std::make_unique<RealChild>(loop_, command, std::move(handlers), storage::Descriptor(ends[0]),
                                       storage::Descriptor(ends[1]));
  }

 private:
  EventLoop& loop_;
};

}  // namespace

std::unique_ptr<Supervisor> make_supervisor(EventLoop& loop) {
  return std::make_unique<RealSupervisor>(loop);
}

bool has_channel_to_parent() {
  struct stat status{};
  return fstat(ChildProcess::kChannel, &status) == 0 && S_ISSOCK(status.st_mode);
}

void send_to_parent(const Bytes& frame) {
  static std::mutex mutex;
  const std::string bytes = framed(frame);
  const std::scoped_lock lock(mutex);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = send(ChildProcess::kChannel, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR && errno != EAGAIN)
      return;  // The parent is gone, and this process goes with it.
    rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
}

std::shared_ptr<void> receive_from_parent(EventLoop& loop, std::function<void(const Bytes&)> on_frame) {
  return std::make_shared<FrameReader>(loop, ChildProcess::kChannel, std::move(on_frame), [] {});
}

}  // namespace lockstep
