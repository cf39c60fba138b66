#include "api/server/model_server.h"

#include <fmt/format.h>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <thread>

#include "api/server/server_metrics.h"
#include "api/server/token_bucket.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/text.h"
#include "base/version.h"
#include "coordinator/web/access.h"
#include "coordinator/web/exposition.h"
#include "transport/tls/crypto.h"

namespace lockstep::server {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using web::HttpRequest;
using web::HttpResponse;
using Reply = web::HttpServer::Reply;

constexpr web::HttpLimits kHttpLimits{.body_bytes = std::size_t{8} << 20,
                                      .all_bodies_bytes = std::size_t{256} << 20,
                                      .connections = 512,
                                      .patience = 60s};

// A smaller request is answered in about the time that it would take to hand it to another thread and back.
constexpr std::size_t kLargestQuickBody = 8192;

HttpResponse json_response(const Json& json) { return {200, json_text(json), "application/json"}; }

std::string checked_name(const std::string& name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (!name.empty() && !name.starts_with('.') && name.size() <= 128 && std::ranges::all_of(name, is_plain))
    return name;
  throw bad_input(
      {"--name"},
      "a model's name is 1 to 128 letters, digits, dots, dashes and underscores, and begins with no dot");
}

std::optional<tls::Token> token_for(const sockets::SocketAddress& address, const ServerOptions& options) {
  if (options.token_file) return tls::Token::from_file(*options.token_file);
  if (address.is_loopback()) return std::nullopt;
  throw bad_input({"--listen " + options.listen},
                  "other machines can reach this address, so it needs a token",
                  "add --token-file FILE; `openssl rand -hex 32` makes a token");
}

// /v2/models/NAME[/versions/VERSION][/ACTION]
struct ModelPath {
  explicit ModelPath(std::string_view rest) : name(next(rest)), action(next(rest)) {
    if (action == "versions") std::tie(version, action) = std::pair{next(rest), next(rest)};
    if (!rest.empty()) action = "/";
  }

  static std::string_view next(std::string_view& rest) {
    const std::string_view part = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    return part;
  }

  std::string_view name;
  std::string_view action;
  std::string_view version;
};

}  // namespace

class ModelServer::Site {
 public:
  Site(const std::string& model, const ServerOptions& options, const sockets::SocketAddress& address)
      : name_(checked_name(options.name)),
        token_(token_for(address, options)),
        rate_(options.most_requests_per_s),
        model_(model, options.watch),
        server_(address, {"--listen", kHttpLimits, std::bind_front(&Site::serve, this),
                          std::bind_front(&Site::admit, this), std::bind_front(&Site::refusal, this)}) {}

  std::string address() const { return server_.address().text(); }

  void drain() {
    is_draining_ = true;
    const Clock::time_point deadline = Clock::now() + 5s;
    for (std::uint64_t seen = UINT64_MAX;
         Clock::now() < deadline && (std::exchange(seen, requests_) != requests_ || waiting_ > 0);)
      std::this_thread::sleep_for(100ms);
  }

 private:
  HttpResponse refusal(unsigned status, const std::string& cause) {
    metrics_.add_refusal(status);
    HttpResponse response = error_response(status, cause);
    if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer realm=\"lockstep\"");
    if (status == 429) response.headers.emplace_back("Retry-After", "1");
    return response;
  }

  std::optional<HttpResponse> admit(const HttpRequest& request) {
    // Probes carry no token.
    if (!request.is_post && request.path == "/v2/health/live") return json_response({{"live", true}});
    if (!request.is_post && request.path == "/v2/health/ready")
      return is_draining_ ? error_response(400, "The server is stopping.") : json_response({{"ready", true}});
    if (token_ && !crypto::equal(web::bearer_token(request.header("Authorization")), token_->text()))
      return refusal(401, "Send the server's token: Authorization: Bearer TOKEN");
    // Any web page can have a browser on this machine send a request.
    if (!token_ && (!web::names_loopback(request.header("Host")) || !request.header("Origin").empty()))
      return refusal(403, "Without --token-file, a request must be for localhost, and not from a web page.");
    if (const std::string_view coding = request.header("Content-Encoding");
        !coding.empty() && coding != "identity")
      return refusal(415, "A request may not be compressed.");
    ++requests_;
    if (request.path.ends_with("/infer") && !rate_.take(Clock::now()))
      return refusal(429, "Requests are coming faster than --max-rate.");
    return std::nullopt;
  }

  void serve(HttpRequest& request, const Reply& reply) {
    constexpr std::string_view kModels = "/v2/models/";
    if (request.path.starts_with(kModels))
      return serve_model(ModelPath(request.path.substr(kModels.size())), request, reply);
    if (!request.is_post && request.path == "/metrics")
      return reply({200, metrics_.text(name_, model_.status()), web::kExpositionType});
    if (!request.is_post && (request.path == "/v2" || request.path == "/v2/"))
      return reply(json_response({{"name", "lockstep"},
                                  {"version", version()},
                                  {"extensions", Json::array({"binary_tensor_data"})}}));
    reply(no_such_path());
  }

  HttpResponse no_such_path() {
    return refusal(
        404, fmt::format(
                 "There is no such path. Try GET /v2/models/{0}, POST /v2/models/{0}/infer or GET /metrics.",
                 name_));
  }

  void serve_model(const ModelPath& path, HttpRequest& request, const Reply& reply) {
    if (path.name != name_)
      return reply(refusal(404, fmt::format("There is no model {}. This server has {}.",
                                            quoted_text(path.name), quoted_text(name_))));
    if (request.is_post && path.action == "rollback")
      return change([this, version = std::string(path.version)] { model_.roll_back(version); }, reply);
    if (request.is_post && path.action == "resume") return change([this] { model_.resume(); }, reply);
    const LiveModel::Served served = model_.find(path.version);
    if (!served)
      return reply(refusal(404, fmt::format("The version {} is not in memory.", quoted_text(path.version))));
    if (request.is_post && path.action == "infer") return infer(served, request, reply);
    if (path.action == "infer" || path.action == "rollback" || path.action == "resume") {
      HttpResponse response = refusal(405, "This path takes POST.");
      response.headers.emplace_back("Allow", "POST");
      return reply(std::move(response));
    }
    if (!request.is_post && path.action == "ready")
      return reply(json_response({{"name", name_}, {"ready", true}}));
    if (request.is_post || !path.action.empty()) return reply(no_such_path());
    Json metadata = {{"name", name_}, {"versions", model_.status().versions}, {"platform", "lockstep"}};
    metadata.update(served->signature());
    reply(json_response(metadata));
  }

  void infer(const LiveModel::Served& served, HttpRequest& request, const Reply& reply) {
    const bool is_quick = request.body.size() <= kLargestQuickBody && !served->recommends();
    auto work = [this, served, body = std::move(request.body),
                 json_length = std::string(request.header(kJsonLengthHeader)), came = Clock::now()] {
      const InferenceRequest asked = read_inference_request(body, json_length);
      const ServedModel::Result result = served->answer(asked);
      HttpResponse response = inference_response(asked, name_, served->version(), result.outputs);
      metrics_.add_answer(asked.table.rows, result.ids, Clock::now() - came);
      return response;
    };
    is_quick ? reply(outcome_of(work)) : hand_to(scorers_, std::move(work), reply);
  }

  void change(std::function<void()> work, const Reply& reply) {
    hand_to(
        changer_,
        [this, work = std::move(work)] {
          work();
          const LiveModel::Status status = model_.status();
          return json_response(
              {{"name", name_}, {"version", status.versions.back()}, {"rolled_back", status.is_held}});
        },
        reply);
  }

  // There is at most one request for each connection, but a connection may be closed to make room.
  void hand_to(boost::asio::thread_pool& pool, std::function<HttpResponse()> work, const Reply& reply) {
    if (waiting_ >= kHttpLimits.connections) return reply(refusal(429, "Too many requests are waiting."));
    ++waiting_;
    boost::asio::post(pool, [this, work = std::move(work), reply, post = server_.mailbox()] {
      post([this, reply, response = outcome_of(work)]() mutable {
        reply(std::move(response));
        --waiting_;
      });
    });
  }

  template <class Work>
  HttpResponse outcome_of(const Work& work) {
    try {
      return work();
    } catch (...) {
      const Error error = current_error();
      if (error.kind() != Error::Kind::kBadInput) log_line(printable(error.what()));
      const std::string place = error.where().line > 0 ? fmt::format("row {}: ", error.where().line) : "";
      return refusal(error.kind() == Error::Kind::kBadInput ? 400 : 500, place + error.cause());
    }
  }

  const std::string name_;
  const std::optional<tls::Token> token_;
  TokenBucket rate_;
  LiveModel model_;
  ServerMetrics metrics_;
  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::size_t> waiting_ = 0;
  std::atomic<bool> is_draining_ = false;
  boost::asio::thread_pool scorers_{available_cores()};
  boost::asio::thread_pool changer_{1};
  web::HttpServer server_;  // Last, because its thread uses the rest.
};

ModelServer::ModelServer(const std::string& model, const ServerOptions& options)
    : site_(std::make_unique<Site>(model, options, sockets::SocketAddress::resolve(options.listen))) {}

ModelServer::~ModelServer() = default;

std::string ModelServer::address() const { return site_->address(); }

void ModelServer::drain() { site_->drain(); }

}  // namespace lockstep::server
