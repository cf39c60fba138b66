#include "replication/membership.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/version.h"

namespace lockstep::replication {

Membership::Membership(Network& network, Settings settings, Handlers handlers)
    : network_(network),
      settings_(settings),
      handlers_(std::move(handlers)),
      detector_(settings.silence_limit) {}

bool Membership::receive(const NetworkEvent& event) {
  if (const auto* end = std::get_if<Disconnected>(&event)) {
    drop(end->peer, end->cause);
    return false;
  }
  const auto& [peer, message] = std::get<Received>(event);
  if (!contains(peer)) {
    if (const auto* hello = std::get_if<message::Hello>(&message)) admit(peer, *hello);
    return false;
  }
  detector_.heard_from(peer);
  if (std::holds_alternative<message::Drain>(message)) {
    drain(peer);
    return false;
  }
  const auto* beat = std::get_if<message::Heartbeat>(&message);
  if (beat != nullptr && settings_.drops_stuck_members &&
      beat->stuck_for > seconds(settings_.silence_limit)) {
    drop(peer, "it sent heartbeats, but made no progress in " + beat->stuck_in);
    return false;
  }
  return true;
}

void Membership::admit(PeerId peer, const message::Hello& hello) {
  if (closed_) return network_.send(peer, message::Dismiss{});
  const auto refuse = [&](const std::string& cause) {
    network_.send(peer, message::Dismiss{cause, message::Dismiss::Reason::kRefused});
    network_.close(peer);
    handlers_.refused(hello, cause);
  };
  if (const std::optional<std::string> why = why_incompatible(hello.build, hello.arithmetic))
    return refuse(*why);
  const auto earlier =
      std::ranges::find(members_, hello.address, [](const auto& member) { return member.second.address; });
  if (earlier != members_.end()) drop(PeerId{earlier->first}, "it came back on another connection");
  if (members_.size() >= settings_.most_members)
    return refuse(fmt::format("the cluster is full, with {} members", settings_.most_members));

  members_.emplace(peer, hello);
  draining_ += hello.draining ? 1 : 0;
  detector_.watch(peer);
  network_.send(peer, message::Heartbeat{});  // Now it knows that the address is a coordinator's.
  handlers_.joined(peer, hello);
  if (hello.draining) handlers_.draining(peer, hello);
}

void Membership::tick() {
  for (const PeerId peer : detector_.tick()) drop(peer, detector_.cause());
  if (!settings_.sends_heartbeats) return;
  for (const auto& [peer, hello] : members_) network_.send(peer, message::Heartbeat{});
}

void Membership::drain(PeerId peer) {
  message::Hello& hello = members_.at(peer);
  if (std::exchange(hello.draining, true)) return;
  ++draining_;
  handlers_.draining(peer, hello);
}

void Membership::release(PeerId peer) { handlers_.released(peer, remove(peer, {})); }

void Membership::drop(PeerId peer, const message::Dismiss& why) {
  if (contains(peer)) handlers_.lost(peer, remove(peer, why), why.cause);
}

void Membership::close() {
  closed_ = true;
  draining_ = 0;
  for (const auto& [peer, hello] : std::exchange(members_, {})) {
    detector_.forget(peer);
    network_.send(peer, message::Dismiss{});
  }
}

message::Hello Membership::remove(PeerId peer, const message::Dismiss& why) {
  message::Hello hello = std::move(members_.at(peer));
  members_.erase(peer);
  draining_ -= hello.draining ? 1 : 0;
  detector_.forget(peer);
  network_.send(peer, why);
  network_.close(peer);
  return hello;
}

}  // namespace lockstep::replication
