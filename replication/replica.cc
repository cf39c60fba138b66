#include "replication/replica.h"

#include <algorithm>

#include "base/version.h"

namespace lockstep::replication {

Replica::Replica(Runtime& runtime, Address<Crashed> supervisor, Network& control, Network& peers,
                 Uplink::Settings uplink, Service& service)
    : runtime_(runtime),
      peers_(peers),
      service_(service),
      uplink_(std::make_shared<Uplink>(runtime, std::move(supervisor), control, std::move(uplink),
                                       uplink_handlers())) {}

Uplink::Handlers Replica::uplink_handlers() {
  const auto greet = [this] {
    if (phase_ == Phase::kClosed) return;
    message::Hello hello = service_.hello();
    hello.build = build_name();
    hello.arithmetic = kArithmeticVersion;
    hello.draining = draining_;
    send_to_coordinator(std::move(hello));
  };
  const auto beat = [this] {
    if (phase_ == Phase::kClosed) return;
    message::Heartbeat heartbeat = service_.heartbeat();
    heartbeat.generation = generation_;
    send_to_coordinator(std::move(heartbeat));
  };
  const auto lost = [this](const Disconnected& end, bool /*was_connected*/) {
    if (phase_ != Phase::kClosed) service_.on_coordinator_lost(end);
    if (phase_ == Phase::kClosed) uplink_->close();
  };
  return {greet, beat, lost};
}

// The connection ends with the process. If it ended sooner, a supervisor might kill the process before it has
// said why it leaves.
void Replica::close() {
  halt();
  phase_ = Phase::kClosed;
}

void Replica::drain() {
  if (!std::exchange(draining_, true)) send_to_coordinator(message::Drain{});
}

void Replica::receive_from_coordinator(NetworkEvent event) {
  std::optional<Message> message = uplink_->receive(std::move(event));
  if (message && phase_ != Phase::kClosed) obey(std::move(*message));
}

void Replica::obey(Message message) {
  if (const auto* dismiss = std::get_if<message::Dismiss>(&message)) return service_.on_dismissed(*dismiss);
  if (const auto* fence = std::get_if<message::Fence>(&message)) {
    halt();
    phase_ = Phase::kFenced;
    return service_.on_fence(std::exchange(generation_, fence->generation));
  }
  if (phase_ == Phase::kIdle || !is_of(message, generation_)) return;
  if (auto* start = std::get_if<message::Start>(&message)) {
    if (phase_ != Phase::kFenced) return;
    phase_ = Phase::kStarting;
    start_ = *start;
    links_.resize(start->addresses.size());
    return service_.on_start(std::move(*start));
  }
  if (std::holds_alternative<message::Activate>(message)) {
    if (phase_ != Phase::kMoving) return;
    phase_ = Phase::kActivating;
    mover_.reset();
    return service_.on_activate();
  }
  service_.from_coordinator(std::move(message));
}

bool Replica::receive_from_peer(NetworkEvent& event) {
  if (const auto* end = std::get_if<Disconnected>(&event)) {
    const auto link = std::ranges::find(links_, end->peer);
    if (link == links_.end()) return false;
    send_to_coordinator(
        message::PeerLost{generation_, static_cast<std::uint32_t>(link - links_.begin()), end->cause});
    return true;
  }
  auto& [peer, message] = std::get<Received>(event);
  auto* fetch = std::get_if<message::Fetch>(&message);
  auto* parcel = std::get_if<message::Parcel>(&message);
  if (fetch == nullptr && parcel == nullptr) return false;
  if (!is_of(message, generation_)) return true;
  if (mover_) {
    fetch != nullptr ? mover_->tell(Mover::Asked{peer, std::move(*fetch)}) : mover_->tell(std::move(*parcel));
  } else if (fetch != nullptr && early_fetches_.size() < tables::kSlots) {
    early_fetches_.push_back({peer, std::move(*fetch)});
  }
  return true;
}

void Replica::report(message::Fenced fenced) {
  if (fenced.generation == generation_ && phase_ == Phase::kFenced) send_to_coordinator(std::move(fenced));
}

void Replica::move_slots(WorkQueue& queue, Shards shards, Task prepare, message::Ready ready,
                         Address<Crashed> failed) {
  if (ready.generation != generation_ || phase_ != Phase::kStarting) return;
  phase_ = Phase::kMoving;
  Mover::Handlers handlers{
      .ask = [this](std::uint32_t source, message::Fetch fetch) { send_to_member(source, std::move(fetch)); },
      .answer = [this](PeerId asker, message::Parcel parcel) { peers_.send(asker, std::move(parcel)); },
      .finished = [this, ready = std::move(ready)] { send_to_coordinator(ready); }};
  mover_ = std::make_shared<Mover>(runtime_, std::move(failed), queue, start_, std::move(shards),
                                   std::move(handlers));
  mover_->tell(Mover::Begin{std::move(prepare)});
  for (Mover::Asked& asked : std::exchange(early_fetches_, {})) mover_->tell(std::move(asked));
}

void Replica::activated(message::Generation generation) {
  if (generation != generation_ || phase_ != Phase::kActivating) return;
  phase_ = Phase::kActive;
  send_to_coordinator(message::Activated{generation});
}

bool Replica::fail(const message::Failed& failed) {
  if (failed.generation != generation_ || phase_ == Phase::kClosed) return false;
  send_to_coordinator(failed);
  halt();
  return true;
}

void Replica::halt() {
  if (phase_ != Phase::kClosed) phase_ = Phase::kIdle;
  mover_.reset();
  early_fetches_.clear();
  close_links();
  links_.clear();
}

void Replica::close_links() {
  for (PeerId& link : links_) {
    if (link != 0) peers_.close(std::exchange(link, 0));
  }
}

void Replica::send_to_member(std::uint32_t rank, Message message) {
  PeerId& link = links_.at(rank);
  if (link == 0) link = peers_.connect(start_.addresses[rank]);
  peers_.send(link, std::move(message));
}

}  // namespace lockstep::replication
