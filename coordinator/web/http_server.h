#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "transport/sockets/socket_address.h"

namespace lockstep::web {

struct HttpRequest {
  std::string path;  // Without the query.
  std::string host;
  std::string authorization;
};

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  std::vector<std::pair<std::string, std::string>> headers;
};

struct HttpLimits {
  std::uint32_t header_bytes = 16 * 1024;
  // One more replaces the connection that has been idle longest, so that idlers cannot lock others out.
  std::size_t connections = 128;
  // To send a whole request, and again to take a whole response.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
};

// Serves GET and HEAD on a thread of its own, which also runs the handler and all tasks.
class HttpServer {
 public:
  using Task = std::function<void()>;
  using Reply = std::function<void(HttpResponse)>;
  // Must call the reply once, now or later, on the server's thread.
  using Handler = std::function<void(const HttpRequest&, const Reply&)>;

  // Throws bad_input if it cannot listen there.
  HttpServer(const sockets::SocketAddress& address, const HttpLimits& limits, Handler handler);
  ~HttpServer();

  sockets::SocketAddress address() const;

  // Call it on the server's thread.
  void after(std::chrono::milliseconds delay, Task task);
  // A function that hands a task over from any thread. It drops the task once the server is gone.
  std::function<void(Task)> mailbox() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace lockstep::web
