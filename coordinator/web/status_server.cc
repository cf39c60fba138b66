#include "coordinator/web/status_server.h"

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "coordinator/web/access.h"
#include "coordinator/web/exposition.h"
#include "coordinator/web/metrics.h"
#include "coordinator/web/page.h"

namespace lockstep::web {
namespace {

// A way to show the overview.
using View = HttpResponse (*)(const Json& overview);
using Waiters = std::map<View, std::vector<HttpServer::Reply>>;

HttpResponse liveness_view(const Json& /*overview*/) { return {200, "ok\n"}; }
HttpResponse health_view(const Json& overview) {
  if (!overview.contains("disk_error")) return liveness_view(overview);
  return {503, "The coordinator's state folder: " + overview["disk_error"].get<std::string>() + "\n"};
}
HttpResponse json_view(const Json& overview) { return {200, json_text(overview), "application/json"}; }
HttpResponse metrics_view(const Json& overview) { return {200, prometheus_text(overview), kExpositionType}; }

HttpResponse unauthorized(HttpResponse response) {
  response.status = 401;
  response.headers.emplace_back("WWW-Authenticate", "Bearer realm=\"lockstep\"");
  return response;
}

}  // namespace

class StatusServer::Site {
 public:
  Site(const sockets::SocketAddress& address, const tls::Token& token, OverviewSource source,
       const StatusLimits& limits)
      : access_(token, address.is_loopback()),
        source_(std::move(source)),
        limits_(limits),
        server_(address, {"--http", limits.http, std::bind_front(&Site::serve, this)}) {}

  std::string address() const { return server_.address().text(); }

 private:
  void serve(const HttpRequest& request, const HttpServer::Reply& reply) {
    if (request.path == "/healthz") return await_overview(health_view, reply);
    if (request.path == "/livez") return await_overview(liveness_view, reply);
    const bool allowed = access_.allows(request.header("Host"), request.header("Authorization"));
    if (request.path == "/") {
      // A browser shows the body of a refusal too, and the page then asks for the token.
      HttpResponse page{
          200, page_.html, "text/html; charset=utf-8", {{"Content-Security-Policy", page_.security_policy}}};
      return reply(allowed ? std::move(page) : unauthorized(std::move(page)));
    }
    if (!allowed) {
      return reply(
          unauthorized({.body = "Send the cluster's view key or token: Authorization: Bearer KEY\n"}));
    }
    if (request.path == "/overview.json") return await_overview(json_view, reply);
    if (request.path == "/metrics") return await_overview(metrics_view, reply);
    reply({404, "There is no such page. Try /, /overview.json, /metrics, /healthz or /livez.\n"});
  }

  // Requests share the next overview, so none is served a stale one and a flood does not reach the daemon.
  void await_overview(View view, const HttpServer::Reply& reply) {
    if (next_[view].size() >= kMostWaiting) return reply({503, "Too many requests are waiting.\n"});
    next_[view].push_back(reply);
    if (idle_) ask();
  }

  void ask() {
    idle_ = next_.empty();
    if (idle_) return;
    asked_ = std::exchange(next_, {});
    server_.after(limits_.answer_within, [this, round = round_] { finish(round, std::nullopt); });
    source_([this, round = round_, post = server_.mailbox()](Json overview) {
      post([this, round, answer = std::optional(std::move(overview))] { finish(round, answer); });
    });
  }

  void finish(std::uint64_t round, const std::optional<Json>& overview) {
    if (round != round_) return;
    ++round_;
    server_.after(limits_.rest, [this] { ask(); });
    reply_to(std::exchange(asked_, {}), overview);
    // Those that came meanwhile need not sit out a second silence.
    if (!overview) reply_to(std::exchange(next_, {}), overview);
  }

  static void reply_to(const Waiters& waiters, const std::optional<Json>& overview) {
    for (const auto& [view, replies] : waiters) {
      const HttpResponse response =
          overview ? view(*overview) : HttpResponse{503, "The coordinator does not answer.\n"};
      for (const HttpServer::Reply& reply : replies) reply(response);
    }
  }

  // Replies outlast connections that were closed to make room.
  static constexpr std::size_t kMostWaiting = 1024;

  ViewAccess access_;
  OverviewSource source_;
  StatusLimits limits_;
  Page page_ = status_page();
  bool idle_ = true;
  std::uint64_t round_ = 0;
  Waiters next_;
  Waiters asked_;
  HttpServer server_;  // Last, because its thread uses the rest.
};

StatusServer::StatusServer(const std::string& address, const tls::Token& token, OverviewSource source,
                           const StatusLimits& limits)
    : site_(std::make_unique<Site>(sockets::SocketAddress::resolve(address), token, std::move(source),
                                   limits)) {}

StatusServer::~StatusServer() = default;

std::string StatusServer::address() const { return site_->address(); }

}  // namespace lockstep::web
