#include "api/cluster/remote.h"

#include <fmt/format.h>

#include "base/log.h"
#include "coordinator/queue/names.h"
#include "coordinator/queue/records.h"
#include "transport/sockets/socket_address.h"
#include "transport/tls_network.h"

namespace lockstep::service {
namespace {

using namespace std::chrono_literals;

// Long enough for a supervisor to restart the coordinator, and short enough for one who has mistyped its
// port.
constexpr Duration kRetryTime = 5s;
constexpr Duration kAnswerTime = 10s;
// A submission waits its turn, and has its data read.
constexpr Duration kSubmitTime = 300s;

}  // namespace

Remote::Remote(const ClusterAddress& cluster) : address_(cluster.coordinator) {
  SocketAddress::parse(address_);
  network_ = make_network(loop_, Token::from_file(cluster.token_file), {.for_tensors = false});
  network_->deliver_to([this](NetworkEvent event) {
    if (const auto* gone = std::get_if<Disconnected>(&event); gone != nullptr && gone->peer == peer_) {
      peer_ = 0;
      end_ = *gone;
      loop_.stop();
    } else if (auto* received = std::get_if<Received>(&event)) {
      auto* reply = std::get_if<message::Reply>(&received->message);
      if (reply == nullptr || reply->id != last_request_) return;
      reply_ = std::move(reply->body);
      loop_.stop();
    }
  });
}

void Remote::run_for(Duration limit) {
  loop_.after(limit, [this, turn = ++turn_] {
    if (turn == turn_) loop_.stop();
  });
  loop_.run();
}

void Remote::pause() {
  run_for(pause_);
  pause_ = std::min<Duration>(pause_ * 3 / 2, 250ms);
}

std::optional<std::string> Remote::exchange(const message::Request& request, Duration limit) {
  if (peer_ == 0) peer_ = network_->connect(address_);
  end_ = {0, fmt::format("it did not answer within {:g} s", seconds(limit))};
  network_->send(peer_, request);
  run_for(limit);
  if (!reply_) network_->close(std::exchange(peer_, 0));
  return std::exchange(reply_, {});
}

Json Remote::ask(const std::string& verb, const Json& arguments) {
  const message::Request request{++last_request_, verb, arguments.dump()};
  const Duration limit = verb == "submit" ? kSubmitTime : kAnswerTime;
  for (std::optional<Moment> failing_since;; pause()) {
    const Moment asked_at = loop_.now();
    if (const std::optional<std::string> body = exchange(request, limit)) {
      const Json reply = parse_json(*body, {address_});
      if (reply.contains("error")) throw error_from(reply.at("error"));
      return reply.at("result");
    }
    if (end_.refusal) throw refusal(address_, end_);
    const std::string trouble = fmt::format("cannot reach the coordinator at {}: {}", address_, end_.cause);
    if (!failing_since && patient_) log_line(fmt::format("warning: {}; trying again", trouble));
    // A connection that broke after a long wait has not used up its retries, but one that timed out has.
    if (!failing_since) failing_since = end_.peer == 0 ? asked_at : loop_.now();
    if (!patient_ && loop_.now() - *failing_since > kRetryTime)
      throw failure(trouble,
                    "see that it is running, and that --coordinator is the address that it listens on");
  }
}

}  // namespace lockstep::service
