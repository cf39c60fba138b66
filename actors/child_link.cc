#include "actors/child_link.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "base/storage/files.h"

namespace lockstep {

Lines::Lines(EventLoop& loop, int socket, Hear hear, Task at_end)
    : loop_(loop),
      socket_(socket),
      hear_(std::move(hear)),
      at_end_(std::move(at_end)),
      watch_(loop.watch(socket)) {
  watch_->when_readable([this] { read(); });
}

void Lines::post(Task task) {
  loop_.post([alive = std::weak_ptr(alive_), task = std::move(task)] {
    if (!alive.expired()) task();
  });
}

void Lines::read() {
  std::array<char, 1 << 16> block{};
  const ssize_t count = recv(socket_, block.data(), block.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return post(at_end_);
  unread_.append(block.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  for (std::size_t end = unread_.find('\n'); end != std::string::npos; end = unread_.find('\n')) {
    Json line = Json::parse(std::string_view(unread_).substr(0, end), nullptr, false);
    if (line.is_object()) post([hear = hear_, line = std::move(line)] { hear(line); });
    unread_.erase(0, end + 1);
  }
  watch_->when_readable([this] { read(); });
}

ChildLink::ChildLink(EventLoop& loop, const std::string& role, const std::string& label, const Json& brief,
                     Lines::Hear hear, const std::function<void(std::string)>& on_exit, int second_channel) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw os_failure("create", "a socket");
  socket_ = Descriptor(ends[0]);
  const Descriptor childs(ends[1]);
  process_ = std::make_unique<ChildProcess>(std::vector<std::string>{"child", role, label}, json_text(brief),
                                            std::array{childs.get(), second_channel});
  // Its end closes only as it exits, so the wait is short.
  lines_ = std::make_unique<Lines>(loop, socket_.get(), std::move(hear),
                                   [this, on_exit] { on_exit(process_->wait().how); });
}

void ChildLink::say(const Json& line) {
  const std::string text = json_text(line) + '\n';
  const ssize_t sent = send(socket_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 ? errno == EAGAIN : std::cmp_less(sent, text.size())) signal(SIGKILL);
}

Json read_brief() { return Json::parse(real_files().map(ChildProcess::kInputPath).text()); }

void tell_parent(const char* event, Json fields) {
  static std::mutex mutex;
  fields["event"] = event;
  const std::string text = json_text(fields) + '\n';
  const std::scoped_lock lock(mutex);
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t sent = send(ChildProcess::kChannel, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR && errno != EAGAIN)
      return;  // The parent is gone, and this process goes with it.
    rest.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(sent, 0)));
  }
}

std::unique_ptr<Lines> listen_to_parent(EventLoop& loop, Lines::Hear hear) {
  return std::make_unique<Lines>(loop, ChildProcess::kChannel, std::move(hear), [] {});
}

}  // namespace lockstep
