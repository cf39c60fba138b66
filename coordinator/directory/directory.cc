#include "coordinator/directory/directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "base/version.h"

namespace lockstep::servers {

Directory::Directory(Runtime& runtime, Address<Crashed> supervisor, Network& network, Settings settings)
    : Actor(runtime, std::move(supervisor)),
      network_(network),
      settings_(std::move(settings)),
      disk_(runtime.make_queue("directory")),
      barriers_(network) {
  if (settings_.roster_path.empty() || !runtime.files().exists(settings_.roster_path)) return;
  roster_ = from_file<Roster>(runtime.files(), settings_.roster_path);
  generation_ = roster_.generation;
  restarted_ = !roster_.tensors.empty();
  last_loss_ = "a server did not come back after the coordinator's restart";
}

void Directory::on(Tick /*tick*/) {
  after(kTick, Tick{});
  ++ticks_;
  std::vector<PeerId> silent;
  Pulse pulse = std::exchange(progress_, {});
  pulse.note = holdup();
  const auto call_on = [&](auto& peers) {
    for (auto& [peer, record] : peers) {
      if (++record.silence > kSilentTicks) silent.push_back(peer);
      send(network_, peer, pulse);
    }
  };
  call_on(members_);
  call_on(clients_);
  for (const PeerId peer : silent)
    part_with(peer, fmt::format("it was silent for {} s", seconds(kSilentTicks * kTick)));
  barriers_.tick();
  advance();
}

std::string Directory::holdup() const {
  if (restarted_) return "the coordinator has restarted, and waits for its servers";
  if (members_.empty()) return "no server has joined the cluster";
  if (setbacks_ > 0) return "the servers cannot regroup: " + last_setback_;
  if (phase_ == Phase::kAtRest || phase_ == Phase::kSaving || awaited_.empty()) return {};
  const auto slowest = members_.find(*awaited_.begin());
  if (slowest == members_.end()) return {};
  const std::string& name = slowest->second.enrol.name;
  return phase_ == Phase::kAdding ? fmt::format("{} is still making {}", name, adding_.spec.title())
                                  : "the servers are regrouping, and wait for " + name;
}

void Directory::on(NetworkEvent event) {
  if (const auto* gone = std::get_if<Disconnected>(&event)) {
    if (members_.contains(gone->peer) || clients_.contains(gone->peer)) part_with(gone->peer, gone->cause);
    return advance();
  }
  auto& [peer, message] = std::get<Received>(event);
  if (const auto member = members_.find(peer); member != members_.end()) member->second.silence = 0;
  if (const auto client = clients_.find(peer); client != clients_.end()) client->second.silence = 0;
  auto* request = std::get_if<message::Request>(&message);
  const auto* reply = std::get_if<message::Reply>(&message);
  try {
    if (request != nullptr) {
      hear({peer, request->id}, *request);
    } else if (reply != nullptr && members_.contains(peer)) {
      hear_answer({peer, reply->id}, unpacked<Answer>(reply->body));
    }
  } catch (...) {
    const Status trouble = current_trouble();
    if (request != nullptr && request->id != 0 && clients_.contains(peer)) {
      answer(network_, {peer, request->id}, {trouble});
    } else {
      dismiss(peer, trouble.text);
    }
  }
  advance();
}

void Directory::hear(Asker asker, message::Request& request) {
  const auto take = [&]<class Body>(Body&& body) {
    if constexpr (std::is_same_v<Body, Change>) {
      hear(asker, std::forward<Body>(body), std::move(request.portions));
    } else {
      hear(asker, body);
    }
  };
  bool known = false;
  if (members_.contains(asker.peer)) {
    known = dispatch<Reach, Pulse, Saved, Leave>(request, take);
  } else if (clients_.contains(asker.peer)) {
    known = dispatch<Pulse, Change, Barrier, Withdraw, Farewell>(request, take);
  } else {
    known = dispatch<Greet, Enrol>(request, take);
  }
  if (!known) throw bad_input({}, "the request " + quoted_text(request.verb) + " is out of place");
}

void Directory::hear(Asker asker, const Enrol& enrol) {
  const auto twin = std::ranges::find_if(
      members_, [&](const auto& each) { return each.second.enrol.instance == enrol.instance; });
  if (twin != members_.end()) part_with(twin->first, "it has dialled again");
  if (enrol.build != build_name())
    throw bad_input(
        {}, fmt::format("it is {}, and the coordinator is {}", quoted_text(enrol.build), build_name()));
  if (members_.size() >= kMostServers)
    throw bad_input({}, fmt::format("the cluster has {} servers", kMostServers));
  members_[asker.peer] = {enrol};
  settings_.log(fmt::format("server {} joined", enrol.name));
  resized_ = true;
}

void Directory::hear(Asker asker, const Greet& greet) {
  if (clients_.size() >= kMostClients)
    throw bad_input({}, fmt::format("the cluster has {} clients", kMostClients));
  clients_[asker.peer] = {greet.client};
  if (view_.generation > 0) send(network_, asker.peer, view_);
  send(network_, asker.peer, Pulse{.note = holdup()});
}

// Work that keeps failing is no progress.
void Directory::hear(Asker asker, const Pulse& pulse) {
  if (!members_.contains(asker.peer) || setbacks_ > 0) return;
  progress_.saving = progress_.saving || (pulse.saving && phase_ == Phase::kSaving);
  const bool fills = phase_ == Phase::kFilling || phase_ == Phase::kAdding;
  progress_.moving = progress_.moving || (pulse.moving && fills && ticks_ > phase_began_ + 1);
}

void Directory::hear(Asker asker, const Leave& /*leave*/) {
  members_.at(asker.peer).leaving = true;
  resized_ = true;
}

void Directory::hear(Asker asker, const Reach& reach) {
  const auto tensor = reaches_.find(reach.tensor);
  if (reach.generation != generation_ || tensor == reaches_.end() || !tensor->second.contains(asker.peer))
    return;
  const auto common = [&] { return std::ranges::min(tensor->second | std::views::values); };
  const std::uint64_t before = common();
  tensor->second[asker.peer] = reach.step;
  if (common() <= before) return;
  const Reach commit{generation_, reach.tensor, common()};
  for (const auto& [peer, step] : tensor->second) send(network_, peer, commit);
}

void Directory::hear(Asker asker, const Farewell& farewell) {
  hear({asker.peer}, Withdraw{farewell.client});
  clients_.erase(asker.peer);
}

void Directory::hear(Asker asker, const Withdraw& /*withdraw*/) {
  barriers_.withdraw(asker);
  std::erase_if(wishes_, [&](const PendingChange& wish) { return asker.covers(wish.asker); });
}

void Directory::part_with(PeerId peer, const std::string& cause) {
  network_.close(peer);
  if (clients_.erase(peer) > 0) {
    hear({peer}, Withdraw{});
    // Only some servers may have its last push. A new generation makes them all forget it.
    faulted_ = faulted_ ||
               std::ranges::any_of(roster_.tensors, [](const Listed& each) { return each.spec.stepped(); });
    return;
  }
  const auto member = members_.extract(peer);
  if (member.empty()) return;
  const std::string loss = fmt::format("server {} was lost: {}", member.mapped().enrol.name, cause);
  settings_.log("warning: " + loss);
  if (std::ranges::count(ranks_, peer) == 0) return;
  last_loss_ = loss;
  lost_at_ = ticks_;
  faulted_ = true;
}

void Directory::dismiss(PeerId peer, const std::string& cause) {
  send(network_, peer, Leave{cause});
  if (!cause.empty()) return part_with(peer, cause);
  settings_.log(fmt::format("server {} left", members_.at(peer).enrol.name));
  members_.erase(peer);
  network_.close(peer);
}

}  // namespace lockstep::servers
