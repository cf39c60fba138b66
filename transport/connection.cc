#include "transport/connection.h"

#include <fmt/format.h>

#include <utility>

#include "base/log.h"
#include "transport/messages/network.h"

namespace lockstep {

Connection::Connection(EventLoop& loop, const tls::TlsContext& tls, ucx::UcxLinks& ucx, Threshold threshold,
                       Role role, std::string name, Task on_activity)
    : ucx_links_(ucx),
      role_(role),
      name_(std::move(name)),
      on_activity_(std::move(on_activity)),
      tls_(loop, tls, on_activity_),
      traffic_left_(threshold) {
  const ucx::Media& media = ucx.media();
  say(control::Greeting{kProtocolVersion, media.locality, media.rdma, media.tcp});
}

Connection::~Connection() {
  if (ucx_ && !peer_closed_) ucx_->keep_offer_good();
}

void Connection::send(const Message& message) {
  if (closed_) return;
  for (Bytes& part : encode(message)) send_part(std::move(part));
  tls_.flush();
}

void Connection::close() {
  if (std::exchange(closed_, true)) return;
  send_part({});
  tls_.flush();
}

void Connection::abort(std::string cause) {
  if (end_) return;
  log_debug(fmt::format("connection with {} ended: {}", name_, cause));
  end_ = std::move(cause);
}

std::optional<Message> Connection::receive() {
  try {
    while (!end_) {
      std::optional<Bytes> part = next_part();
      if (!part) break;
      if (part->empty()) {
        peer_closed_ = true;
        abort("it closed the connection");
      } else if (!closed_) {
        if (auto message = assemble(std::move(*part))) return message;
      }
    }
  } catch (...) {
    abort(current_error().cause());
  }
  return std::nullopt;
}

std::optional<Refusal> Connection::refusal() const {
  if (tls_.holds_another_token()) return Refusal::kAnotherToken;
  if (speaks_another_version_) return Refusal::kAnotherVersion;
  return std::nullopt;
}

void Connection::progress() {
  tls_.progress();
  if (ucx_) ucx_->progress();
}

void Connection::send_part(Bytes part) {
  if (sends_on_ucx_) return ucx_->send(std::move(part));
  count(part);
  tls_.send({.bytes = std::move(part)});
}

void Connection::say(const control::Control& control) {
  tls_.send({.is_control = true, .bytes = pack(control)});
  tls_.flush();
}

// Throws once no more can come.
std::optional<Bytes> Connection::next_part() {
  while (std::optional<tls::TlsLink::Frame> frame = tls_.receive()) {
    if (frame->is_control) {
      std::visit([this](const auto& body) { hear(body); }, unpack<control::Control>(frame->bytes));
      continue;
    }
    if (!greeted_) throw failure("it spoke before its greeting");
    count(frame->bytes);
    return std::move(frame->bytes);
  }
  // The news of a peer's end can overtake its last words.
  if (tls_.end() && !std::exchange(peer_closed_, true) && ucx_) ucx_->progress();
  if (receives_on_ucx_) {
    if (std::optional<Bytes> part = ucx_->receive()) return part;
  }
  if (tls_.end()) throw failure(*tls_.end());
  if (ucx_) watch_ucx();
  return std::nullopt;
}

std::optional<Message> Connection::assemble(Bytes part) {
  if (incoming_.empty()) incoming_payloads_ = payload_count(part);
  incoming_.push_back(std::move(part));
  if (incoming_.size() <= incoming_payloads_) return std::nullopt;
  return decode(std::exchange(incoming_, {}));
}

void Connection::hear(const control::Greeting& greeting) {
  if (greeting.version != kProtocolVersion) {
    speaks_another_version_ = true;
    throw failure(fmt::format("it speaks protocol version {}, and this build speaks {}", greeting.version,
                              kProtocolVersion));
  }
  if (std::exchange(greeted_, true)) throw failure("it sent a second greeting");
  log_debug(fmt::format("connected with {} over TLS", name_));
  medium_ = ucx::best_common_medium(ucx_links_.media(), {greeting.locality, greeting.rdma, greeting.tcp});
  count({});
}

void Connection::count(const Bytes& part) {
  auto& [parts, bytes] = traffic_left_;
  parts -= std::min<std::size_t>(parts, 1);
  bytes -= std::min(bytes, part.size());
  if ((parts == 0 || bytes == 0) && role_ == Role::kDialler && medium_ && !ucx_ && !closed_)
    open_ucx(*medium_, nullptr);
}

// Having said goodbye, it takes no offer up: the peer may have heard that, and withdrawn it.
void Connection::hear(const control::Offer& offer) {
  if (offer.address.empty()) throw failure("its offer has no address");
  if (closed_ || !medium_) return;
  if (role_ == Role::kDialler ? !ucx_ || ucx_->is_connected() : ucx_ != nullptr)
    throw failure("it made an offer out of turn");
  open_ucx(*medium_, &offer);
}

// Whatever goes wrong here, the TLS link still serves.
void Connection::open_ucx(ucx::Medium medium, const control::Offer* theirs) {
  try {
    const bool is_new = !ucx_;
    if (is_new) ucx_ = ucx_links_.open(medium, tls_.local_address(), on_activity_);
    if (theirs != nullptr) ucx_->connect(*theirs);
    if (is_new) say(ucx_->offer());
  } catch (...) {
    decline(current_error().cause());
  }
}

void Connection::watch_ucx() {
  if (const std::optional<std::string> cause = ucx_->end()) {
    if (said_heard_ || sends_on_ucx_) throw failure(*cause);
    return decline(*cause);
  }
  if (ucx_->has_heard() && !std::exchange(said_heard_, true)) say(control::Heard{});
}

void Connection::decline(const std::string& cause) {
  log_debug(fmt::format("connection with {} stays on TLS: {}", name_, cause));
  medium_.reset();
  ucx_.reset();
  say(control::Declined{});
}

void Connection::hear(control::Declined /*declined*/) {
  if (sends_on_ucx_ || receives_on_ucx_) throw failure(kConnectionLost);
  medium_.reset();
  ucx_.reset();
}

void Connection::hear(control::Heard /*heard*/) {
  if (closed_ || !ucx_ || !ucx_->is_connected() || std::exchange(sends_on_ucx_, true)) return;
  log_debug(fmt::format("connection with {} moved to UCX: {}", name_, ucx_->transports()));
  say(control::Switched{});
}

void Connection::hear(control::Switched /*switched*/) {
  if (!ucx_) throw failure(kConnectionLost);
  receives_on_ucx_ = true;
}

}  // namespace lockstep
