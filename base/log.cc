#include "base/log.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>

#include "base/printable.h"

namespace lockstep {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

struct Console {
  std::mutex mutex;
  std::string status;
  std::function<void(std::string_view)> sink;

  // One write, so that lines from several processes do not mix.
  void redraw(std::string_view above, std::string_view next_status) {
    std::string out(status.empty() ? "" : kEraseLine);
    out.append(printable(above)).append(printable(next_status));
    status = std::string(next_status);
    static_cast<void>(std::fwrite(out.data(), 1, out.size(), stderr));
  }
};

Console& console() {
  static Console instance;
  return instance;
}

}  // namespace

void log_line(std::string_view text) {
  const std::scoped_lock lock(console().mutex);
  if (console().sink) return console().sink(text);
  console().redraw(std::string(text) + '\n', console().status);
}

void log_debug(std::string_view text) {
  static const bool enabled = [] {
    const char* level = std::getenv("LOCKSTEP_LOG");
    return level != nullptr && std::string_view(level) == "debug";
  }();
  if (enabled) log_line(text);
}

void show_status(std::string_view text) {
  const std::scoped_lock lock(console().mutex);
  console().redraw("", text);
}

bool shows_status() {
  const std::scoped_lock lock(console().mutex);
  return !console().sink && isatty(STDERR_FILENO) != 0;
}

void divert_log(std::function<void(std::string_view)> sink) {
  const std::scoped_lock lock(console().mutex);
  console().sink = std::move(sink);
}

}  // namespace lockstep
