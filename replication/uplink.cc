#include "replication/uplink.h"

#include <algorithm>

namespace lockstep::replication {
namespace {

constexpr Duration kFirstPause = std::chrono::milliseconds(20);
constexpr unsigned kMostDoublings = 16;

}  // namespace

Uplink::Uplink(Runtime& runtime, Address<Crashed> supervisor, Network& network, Settings settings,
               Handlers handlers)
    : Actor(runtime, std::move(supervisor)),
      network_(network),
      settings_(std::move(settings)),
      handlers_(std::move(handlers)),
      detector_(settings_.silence_limit, settings_.period) {}

void Uplink::open() {
  dial();
  after(settings_.period, Tick{});
}

void Uplink::close() {
  hang_up();
  state_ = State::kClosed;
}

void Uplink::send(Message message) {
  if (peer_ != 0) network_.send(peer_, std::move(message));
}

bool Uplink::carries(const NetworkEvent& event) const {
  return std::visit([](const auto& typed) { return typed.peer; }, event) == peer_;
}

std::optional<Message> Uplink::receive(NetworkEvent event) {
  if (!carries(event)) return std::nullopt;
  if (const auto* end = std::get_if<Disconnected>(&event)) {
    lose(*end);
    return std::nullopt;
  }
  detector_.heard_from(peer_);
  state_ = State::kConnected;
  has_ever_connected_ = true;
  failed_dials_ = 0;
  time_alone_ = {};
  return std::move(std::get<Received>(event).message);
}

void Uplink::on(Tick /*tick*/) {
  if (state_ == State::kClosed) return;
  after(settings_.period, Tick{});
  if (state_ != State::kConnected) time_alone_ += settings_.period;
  if (!detector_.tick().empty()) reconnect(detector_.cause());
  if (state_ != State::kClosed) handlers_.beat();
}

void Uplink::on(Dial /*dial*/) {
  if (state_ == State::kPausing) dial();
}

void Uplink::dial() {
  state_ = State::kDialling;
  peer_ = network_.connect(settings_.address);
  detector_.watch(peer_);
  handlers_.greet();
}

void Uplink::hang_up() {
  if (peer_ == 0) return;
  detector_.forget(peer_);
  network_.close(std::exchange(peer_, 0));
}

void Uplink::lose(const Disconnected& end) {
  if (peer_ == 0) return;
  hang_up();
  const bool was_connected = std::exchange(state_, State::kPausing) == State::kConnected;
  handlers_.lost(end, was_connected);
  // The pause doubles, and is spread so that a whole cluster does not call at once.
  const Duration longest =
      std::min(kFirstPause * (1U << std::min(failed_dials_++, kMostDoublings)), settings_.longest_pause);
  after(longest / 2 + Duration(runtime().random() % static_cast<std::uint64_t>(longest.count() / 2 + 1)),
        Dial{});
}

}  // namespace lockstep::replication
