#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "transport/sockets/socket_address.h"

namespace lockstep::web {

// It lasts until its handler returns, who may take the body.
struct HttpRequest {
  bool is_post = false;
  std::string_view path;                                          // Without the query.
  std::function<std::string_view(std::string_view name)> header;  // Empty if there is none.
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  std::vector<std::pair<std::string, std::string>> headers;
};

struct HttpLimits {
  std::uint32_t header_bytes = 16 * 1024;
  std::size_t body_bytes = 0;        // With none, the server is read-only.
  std::size_t all_bodies_bytes = 0;  // Of the requests that are being read or answered.
  // One more replaces the connection that has been idle longest, so that idlers cannot lock others out.
  std::size_t connections = 128;
  // To send a whole request, and again to take a whole response.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
};

// Serves GET, HEAD and POST on a thread of its own, which also runs the handler and all tasks.
class HttpServer {
 public:
  using Task = std::function<void()>;
  using Reply = std::function<void(HttpResponse)>;
  // Must call the reply once, now or later, on the server's thread.
  using Handler = std::function<void(HttpRequest&, const Reply&)>;
  // Sees each request before its body is read, and may refuse it.
  using Gate = std::function<std::optional<HttpResponse>(const HttpRequest&)>;

  struct Site {
    std::string flag;  // The option that gives the address.
    HttpLimits limits;
    Handler handler;
    Gate gate;
    // How the server words its own refusals.
    std::function<HttpResponse(unsigned status, const std::string& cause)> refusal =
        [](unsigned status, const std::string& cause) { return HttpResponse{status, cause + "\n"}; };
  };

  // Throws bad_input if it cannot listen there.
  HttpServer(const sockets::SocketAddress& address, Site site);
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
