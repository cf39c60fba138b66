#include "coordinator/web/http_server.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/storage/descriptor.h"
#include "base/text.h"

namespace lockstep::web {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Parser = http::request_parser<http::string_body>;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

// Sockets are opened here and not by Asio, which would let the daemon's children inherit them.
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

storage::Descriptor listen_on(const sockets::SocketAddress& address, const std::string& flag) {
  if (storage::Descriptor socket = address.listen(); socket.is_open()) return socket;
  const int cause = errno;
  throw bad_input(
      {}, fmt::format("cannot serve HTTP on {}: {}", address.text(), std::generic_category().message(cause)),
      fmt::format("give {} {}", flag, cause == EADDRNOTAVAIL ? "an address of this host" : "another port"));
}

// One client's requests, in turn. It lives as long as a read, a write or a reply is pending.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(asio::io_context& context, int socket, const HttpServer::Site& site, std::size_t& all_bodies)
      : socket_(context, asio::ip::tcp::v4(), socket),
        deadline_(context),
        site_(site),
        all_bodies_(&all_bodies) {
    ErrorCode ignored;
    std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    input_.reserve(site.limits.header_bytes);  // Beast would read 512 bytes at a time.
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { *all_bodies_ -= reserved_; }

  void read() {
    close_unless_done_in_time();
    parser_ = std::make_unique<Parser>();
    parser_->header_limit(site_.limits.header_bytes);
    parser_->body_limit(UINT64_MAX);  // The gate comes first.
    http::async_read_header(
        socket_, input_, *parser_,
        [self = shared_from_this()](ErrorCode code, std::size_t) { self->on_header(code); });
  }

  void close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
  }

  bool is_open() const { return socket_.is_open(); }
  Clock::time_point deadline() const { return deadline_.expiry(); }

 private:
  void close_unless_done_in_time() {
    deadline_.expires_after(site_.limits.patience);
    deadline_.async_wait([weak = weak_from_this()](ErrorCode code) {
      if (const auto self = weak.lock(); self && !code) self->close();
    });
  }

  void on_header(ErrorCode code) {
    const auto& request = parser_->get();
    if (refuses(code)) return;
    const bool takes_posts = site_.limits.body_bytes > 0;
    if (request.method() != http::verb::get && request.method() != http::verb::head &&
        (request.method() != http::verb::post || !takes_posts)) {
      HttpResponse response = site_.refusal(
          405, takes_posts ? "The method is not GET, HEAD or POST." : "This server is read-only.");
      response.headers.emplace_back("Allow", takes_posts ? "GET, HEAD, POST" : "GET, HEAD");
      return write(std::move(response), false);
    }
    if (std::optional<HttpResponse> refusal = site_.gate ? site_.gate(view()) : std::nullopt)
      return write(std::move(*refusal), request.keep_alive() && parser_->is_done());
    if (parser_->is_done()) return hand_over();

    const std::size_t bytes = parser_->content_length().value_or(site_.limits.body_bytes);
    if (!takes_posts || bytes > site_.limits.body_bytes) return refuse_body();
    if (*all_bodies_ + bytes > site_.limits.all_bodies_bytes)
      return refuse(429, "Too many large requests are under way.");
    *all_bodies_ += reserved_ = bytes;
    parser_->body_limit(bytes);
    if (!boost::beast::iequals(request[http::field::expect], "100-continue")) return read_body();
    constexpr std::string_view kGoOn = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kGoOn),
                      [self = shared_from_this()](ErrorCode failed, std::size_t) {
                        if (!failed) self->read_body();
                      });
  }

  void read_body() {
    http::async_read(socket_, input_, *parser_, [self = shared_from_this()](ErrorCode code, std::size_t) {
      if (!self->refuses(code)) self->hand_over();
    });
  }

  bool refuses(ErrorCode code) {
    if (code == http::error::end_of_stream || !is_open()) return true;
    if (code == http::error::header_limit) {
      refuse(431, "The request is too large.");
    } else if (code == http::error::body_limit) {
      refuse_body();
    } else if (code) {
      refuse(400, "This is Lockstep's HTTP port, and that was not an HTTP request.");
    }
    return code.failed();
  }

  HttpRequest view() const {
    const auto& request = parser_->get();
    const std::string_view target = request.target();
    return {request.method() == http::verb::post, target.substr(0, target.find('?')),
            [&request](std::string_view name) { return std::string_view(request[name]); }};
  }

  void hand_over() {
    // The reply does not own the connection, so that it may outlive the server. This wait does.
    deadline_.expires_at(Clock::time_point::max());
    deadline_.async_wait([self = shared_from_this()](ErrorCode) {});
    HttpRequest request = view();
    request.body = std::move(parser_->get().body());
    site_.handler(request,
                  [weak = weak_from_this(), keep = parser_->get().keep_alive()](HttpResponse response) {
                    if (const auto self = weak.lock()) self->write(std::move(response), keep);
                  });
  }

  void refuse(unsigned status, const std::string& cause) { write(site_.refusal(status, cause), false); }

  void refuse_body() {
    const std::size_t most = site_.limits.body_bytes;
    refuse(413, most == 0 ? "A request may have no body."
                          : fmt::format("A request's body may have {}.", counted(most, "byte")));
  }

  void write(HttpResponse response, bool keep_alive) {
    close_unless_done_in_time();
    *all_bodies_ -= std::exchange(reserved_, 0);
    output_ = {};
    output_.result(response.status);
    output_.set(http::field::content_type, response.type);
    output_.set(http::field::cache_control, "no-store");
    output_.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : response.headers) output_.set(name, value);
    output_.keep_alive(keep_alive && parser_->get().version() >= 11);
    output_.content_length(response.body.size());
    if (parser_->get().method() != http::verb::head) output_.body() = std::move(response.body);
    http::async_write(socket_, output_, [self = shared_from_this()](ErrorCode code, std::size_t) {
      if (code) return;
      if (self->output_.keep_alive()) return self->read();
      ::shutdown(self->socket_.native_handle(), SHUT_WR);
      self->discard_input(kMostDiscardedBytes + 8 * self->site_.limits.body_bytes);
    });
  }

  // Closing with input unread resets the connection, and the client might not see the response.
  void discard_input(std::size_t most_bytes) {
    socket_.async_read_some(input_.prepare(std::min<std::size_t>(most_bytes, site_.limits.header_bytes)),
                            [self = shared_from_this(), most_bytes](ErrorCode code, std::size_t bytes) {
                              if (!code && bytes < most_bytes) self->discard_input(most_bytes - bytes);
                            });
  }

  static constexpr std::size_t kMostDiscardedBytes = 1 << 20;

  Socket socket_;
  asio::steady_timer deadline_;
  const HttpServer::Site& site_;
  std::size_t* all_bodies_;
  std::size_t reserved_ = 0;  // Of those.
  boost::beast::flat_buffer input_;
  std::unique_ptr<Parser> parser_;
  http::response<http::string_body> output_;
};

struct Mailbox {
  std::mutex mutex;
  asio::io_context* context = nullptr;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const sockets::SocketAddress& address, Site site)
      : site_(std::move(site)),
        socket_(listen_on(address, site_.flag)),
        address_(sockets::SocketAddress::local_end(socket_.get())),
        watch_(context_, asio::ip::tcp::v4(), socket_.get()) {
    mailbox_->context = &context_;
  }

  ~Listener() {
    stop();
    ErrorCode ignored;
    watch_.release(ignored);
  }

  void stop() {
    {
      const std::lock_guard lock(mailbox_->mutex);
      mailbox_->context = nullptr;
    }
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  void start() {
    await_client();
    thread_ = std::thread([this] {
      pthread_setname_np(pthread_self(), "http");
      while (!context_.stopped()) {
        try {
          context_.run();
        } catch (const std::exception& error) {
          log_line(fmt::format("an HTTP request failed: {}", error.what()));
        }
      }
    });
  }

  sockets::SocketAddress address() const { return address_; }
  std::shared_ptr<Mailbox> mailbox() const { return mailbox_; }

  void after(std::chrono::milliseconds delay, Task task) {
    const auto timer = std::make_shared<asio::steady_timer>(context_, delay);
    timer->async_wait([timer, task = std::move(task)](ErrorCode) { task(); });
  }

 private:
  void await_client() {
    watch_.async_wait(Socket::wait_read, [this](ErrorCode) { accept(); });
  }

  void accept() {
    const int socket = accept4(socket_.get(), nullptr, nullptr, kSocketFlags);
    if (socket < 0) {
      if (errno == EAGAIN) return await_client();
      // Perhaps out of descriptors: the client stays in the backlog, so trying at once would spin.
      return after(std::chrono::milliseconds(100), [this] { accept(); });
    }
    asio::post(context_, [this] { accept(); });
    make_room();
    const auto connection = std::make_shared<Connection>(context_, socket, site_, all_bodies_);
    connections_.push_back(connection);
    connection->read();
  }

  void make_room() {
    std::erase_if(connections_, [](const auto& weak) { return weak.expired() || !weak.lock()->is_open(); });
    if (connections_.size() < site_.limits.connections) return;
    std::ranges::min(connections_, {}, [](const auto& weak) { return weak.lock()->deadline(); })
        .lock()
        ->close();
  }

  Site site_;
  std::size_t all_bodies_ = 0;
  storage::Descriptor socket_;
  sockets::SocketAddress address_;
  asio::io_context context_{1};
  Socket watch_;
  std::vector<std::weak_ptr<Connection>> connections_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::thread thread_;
};

HttpServer::HttpServer(const sockets::SocketAddress& address, Site site)
    : listener_(std::make_unique<Listener>(address, std::move(site))) {
  listener_->start();
}

HttpServer::~HttpServer() { listener_->stop(); }

sockets::SocketAddress HttpServer::address() const { return listener_->address(); }

void HttpServer::after(std::chrono::milliseconds delay, Task task) {
  listener_->after(delay, std::move(task));
}

std::function<void(HttpServer::Task)> HttpServer::mailbox() const {
  return [mailbox = listener_->mailbox()](Task task) {
    const std::lock_guard lock(mailbox->mutex);
    if (mailbox->context != nullptr) asio::post(*mailbox->context, std::move(task));
  };
}

}  // namespace lockstep::web
