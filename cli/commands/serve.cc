#include <fmt/format.h>

#include <csignal>

#include "actors/event_loop.h"
#include "actors/stop_signals.h"
#include "base/log.h"
#include "cli/commands/commands.h"

namespace lockstep {

int serve_model(const std::string& model, const server::ServerOptions& options) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  EventLoop loop;
  server::ModelServer server(model, options);
  int status = 0;
  const EventLoop::Subscription signals = loop.on_signals(stop_signals(), [&](int number) {
    status = 128 + number;
    loop.stop();
  });
  log_line(fmt::format("listening on http://{}/v2/models/{}", server.address(), options.name));
  loop.run();
  server.drain();
  log_line("stopped");
  return status;
}

}  // namespace lockstep
