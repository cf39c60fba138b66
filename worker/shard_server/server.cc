#include "worker/shard_server/server.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "worker/shard_server/saves.h"

namespace lockstep::servers {

Server::Server(Runtime& runtime, Network& control, Network& network, Engine& engine, Settings settings,
               const Address<std::optional<Error>>& left)
    : Actor(runtime, [left](const Crashed& crashed) { left(crashed.error); }),
      control_(control),
      premises_{runtime, network, engine, [left](const Crashed& crashed) { left(crashed.error); },
                settings.check_folder},
      settings_(std::move(settings)),
      left_(left) {}

void Server::on(Open /*open*/) {
  control_.deliver_to(
      [deliver = address<FromDirectory>()](NetworkEvent event) { deliver({std::move(event)}); });
  premises_.network.deliver_to(address<NetworkEvent>());
  settings_.enrol.address = premises_.network.listen(settings_.listen);
  on(Tick{});
}

void Server::dial() {
  silence_ = 0;
  directory_ = control_.connect(settings_.directory);
  send(control_, directory_, settings_.enrol);
}

void Server::lose_directory(const std::string& cause, bool refused) {
  control_.close(std::exchange(directory_, 0));
  if (draining_) return left_({});
  if (refused) throw bad_input({settings_.directory}, "cannot join: " + cause);
  if (!std::exchange(complained_, true))
    log_line(fmt::format("warning: waiting for the coordinator at {}: {}", settings_.directory, cause));
}

void Server::on(Drain /*drain*/) {
  draining_ = true;
  if (directory_ == 0) return left_({});
  send(control_, directory_, Leave{});
}

void Server::on(Tick /*tick*/) {
  after(kTick, Tick{});
  for (const auto& [id, keeper] : keepers_) keeper->tick();
  if (directory_ == 0) return dial();
  if (++silence_ > kSilentTicks) return lose_directory("it has fallen silent");
  Pulse pulse;
  const auto before = std::exchange(activity_, premises_.engine.activity());
  for (std::size_t queue = 0; queue < before.size(); ++queue) {
    if (activity_[queue].pulse != before[queue].pulse)
      (activity_[queue].on_disk ? pulse.saving : pulse.moving) = true;
  }
  send(control_, directory_, pulse);
}

void Server::on(FromDirectory from) {
  if (std::visit([](const auto& typed) { return typed.peer; }, from.event) != directory_) return;
  if (const auto* gone = std::get_if<Disconnected>(&from.event))
    return lose_directory(gone->cause, gone->refusal.has_value());
  silence_ = 0;
  complained_ = false;
  auto* request = std::get_if<message::Request>(&std::get<Received>(from.event).message);
  const auto take = [&]<class Body>(Body&& body) {
    if (request->id != 0) order_ = {directory_, request->id};
    if constexpr (std::is_same_v<Body, Add>) {
      obey(body, request->portions.empty() ? ParameterSlice() : std::move(request->portions[0]));
    } else {
      obey(std::forward<Body>(body));
    }
  };
  if (request == nullptr ||
      !dispatch<Reach, Pulse, Leave, Add, Drop, Fence, Settle, Fill, Serve>(*request, take))
    throw bad_input({settings_.directory}, "it is not the address of a coordinator");
}

void Server::on(const Then& then) {
  if (then.order == order_) then.task();
}

void Server::after_queue(Task work, Task then) {
  offload(premises_.engine.owning(), [order = order_, work = std::move(work), then = std::move(then)] {
    work();
    return Then{order, then};
  });
}

void Server::obey(const Leave& leave) {
  if (leave.cause.empty()) return left_({});
  throw bad_input({}, "the coordinator turned this server away: " + leave.cause);
}

void Server::obey(const Reach& reach) {
  if (serving_ && reach.generation == generation_) keepers_.at(reach.tensor)->commit(reach.step);
}

void Server::obey(const Add& add, ParameterSlice start) {
  offload(premises_.engine.owning(), [this, order = order_, listed = add.tensor, start = std::move(start),
                                      kernels = premises_.engine.kernels(), held = next_held_] {
    try {
      return Then{order, [this, listed, shard = new_shard(listed.spec, kernels, held, start)] {
                    keepers_[listed.id] = std::make_shared<TensorServer>(premises_, listed, shard, 0);
                    start_serving(listed.id);
                    answer(control_, order_);
                  }};
    } catch (...) {
      return Then{order, [this, trouble = current_trouble()] { answer(control_, order_, {trouble}); }};
    }
  });
}

void Server::start_serving(TensorId tensor) {
  keepers_.at(tensor)->serve(owned_, next_held_, [this, tensor](std::uint64_t reach) {
    send(control_, directory_, Reach{generation_, tensor, reach});
  });
}

void Server::obey(const Fence& fence) {
  generation_ = fence.generation;
  serving_ = false;
  filler_.reset();
  for (const std::weak_ptr<Snapshot>& weak : std::exchange(snapshots_, {})) {
    if (const auto snapshot = weak.lock()) snapshot->abandon();
  }
  for (const auto& [id, keeper] : keepers_) keeper->fence();
  after_queue(
      [] {},
      [this] {
        Holdings holdings{as_list(owned_)};
        for (const auto& [id, keeper] : keepers_)
          holdings.tensors.push_back({id, keeper->step(), keeper->reach(), as_list(keeper->shard()->held())});
        answer(control_, order_, {.details = packed(holdings)});
      });
}

void Server::obey(const Settle& settle) {
  settled_steps_ = settle.steps;
  const SlotSet keep = as_set(settle.keep);
  std::erase_if(keepers_,
                [&](const auto& entry) { return keep.none() || !settle.steps.contains(entry.first); });
  std::vector<std::shared_ptr<Shard>> shards;
  shards.reserve(keepers_.size());
  for (const auto& [id, keeper] : keepers_) {
    keeper->settle(settle.steps.at(id));
    shards.push_back(keeper->shard());
  }
  after_queue(
      [shards, keep] {
        for (const std::shared_ptr<Shard>& shard : shards) {
          if (shard->held() != keep) shard->keep_only(keep);
        }
      },
      [this] { answer(control_, order_); });
}

void Server::obey(Fill fill) {
  const Placement placement(fill.view.names.size(), fill.view.owners, fill.view.copies, 0);
  rank_ = fill.rank;
  next_owned_ = placement.owned_by(rank_);
  next_held_ = placement.held_by(rank_);
  view_ = fill.view;
  filler_ = std::make_shared<Filler>(
      premises_, keepers_, std::move(fill), settled_steps_, next_held_,
      [this, order = order_](Status trouble) { answer(control_, order, {std::move(trouble)}); });
  filler_->tell(Filler::Begin{});
}

void Server::obey(const Serve& serve) {
  filler_.reset();
  owned_ = next_owned_;
  Keepers kept;
  std::vector<std::shared_ptr<Shard>> shards;
  shards.reserve(view_.tensors.size());
  for (const Listed& listed : view_.tensors) {
    kept[listed.id] = keepers_.at(listed.id);
    shards.push_back(kept[listed.id]->shard());
  }
  keepers_ = std::move(kept);
  const auto snapshots = std::make_shared<std::vector<std::shared_ptr<Snapshot>>>();
  const auto trim = [shards, snapshots, held = next_held_, owned = owned_, saving = !serve.folder.empty()] {
    for (const std::shared_ptr<Shard>& shard : shards) {
      shard->keep_only(held);
      if (saving) snapshots->push_back(Snapshot::take(shard, owned));
    }
  };
  after_queue(trim, [this, snapshots, folder = serve.folder] {
    for (const auto& [id, keeper] : keepers_) start_serving(id);
    serving_ = true;
    answer(control_, order_);
    if (!folder.empty()) save(folder, std::move(*snapshots));
  });
}

void Server::save(const std::string& folder, std::vector<std::shared_ptr<Snapshot>> snapshots) {
  snapshots_.assign(snapshots.begin(), snapshots.end());
  offload(premises_.engine.disk(),
          [this, premises = premises_, order = order_, saved = Saved{generation_}, folder, rank = rank_,
           servers = view_.names.size(), snapshots = std::move(snapshots)]() mutable {
            try {
              premises.check_folder(folder);
              for (std::size_t t = 0; t < snapshots.size(); ++t) {
                saved.files.push_back(save_slots(*snapshots[t], premises.runtime.files(),
                                                 tensor_folder(folder, t), rank, servers));
                snapshots[t].reset();
              }
            } catch (...) {
              saved.trouble = current_trouble();
            }
            return Then{order, [this, saved] { send(control_, directory_, saved); }};
          });
}

void Server::on(NetworkEvent event) {
  auto* received = std::get_if<Received>(&event);
  auto* request = received != nullptr ? std::get_if<message::Request>(&received->message) : nullptr;
  if (request == nullptr) {
    if (const auto* gone = std::get_if<Disconnected>(&event)) {
      for (const auto& [id, keeper] : keepers_) keeper->withdraw({gone->peer});
    }
    if (filler_) filler_->tell(std::move(event));
    return;
  }
  const Asker asker{received->peer, request->id};
  std::function<void()> act;
  try {
    const auto take = [&](auto body) {
      act = [&, body = std::move(body)] { hear(asker, body, request->portions); };
    };
    if (!dispatch<Access, Fetch, Withdraw, Farewell>(*request, take))
      throw bad_input({}, "this is a server's address, and not its coordinator's");
  } catch (...) {
    return answer(premises_.network, asker, {current_trouble()});
  }
  act();
}

// What is late gets no answer: its sender will hear of a new generation.
void Server::hear(Asker asker, const Access& access, std::vector<ParameterSlice>& portions) {
  const auto keeper = keepers_.find(access.tensor);
  if (serving_ && access.generation == generation_ && keeper != keepers_.end())
    keeper->second->access(asker, access, std::move(portions));
}

void Server::hear(Asker asker, const Fetch& fetch, std::vector<ParameterSlice>& /*portions*/) {
  const auto found = keepers_.find(fetch.tensor);
  if (serving_ || fetch.generation != generation_ || found == keepers_.end()) return;
  offload(premises_.engine.owning(), [asker, fetch, shard = found->second->shard()] {
    Packed some;
    Status trouble;
    try {
      some = pack_some(*shard, fetch.slots);
    } catch (...) {
      trouble = current_trouble();
    }
    return Fetched{asker, fetch, trouble, std::move(some)};
  });
}

void Server::on(Fetched fetched) {
  auto& [asker, fetch, trouble, some] = fetched;
  if (serving_ || fetch.generation != generation_ || !keepers_.contains(fetch.tensor)) return;
  const Ledger ledger = keepers_.at(fetch.tensor)->ledger(some.slots);
  answer(premises_.network, asker, {.trouble = trouble, .details = packed(ledger)}, std::move(some.portions));
}

void Server::hear(Asker asker, const Withdraw& /*withdraw*/, std::vector<ParameterSlice>& /*portions*/) {
  for (const auto& [id, keeper] : keepers_) keeper->withdraw(asker);
}

void Server::hear(Asker /*asker*/, const Farewell& farewell, std::vector<ParameterSlice>& /*portions*/) {
  for (const auto& [id, keeper] : keepers_) keeper->forget(farewell.client);
}

}  // namespace lockstep::servers
