#include "worker/shard_server/filler.h"

#include <fmt/format.h>

#include <algorithm>

#include "worker/shard_server/saves.h"
#include "worker/trainer/mover.h"

namespace lockstep::servers {
namespace {

std::shared_ptr<Shard> loaded_shard(const Premises& premises, const Spec& spec, const Fill::Loaded& loaded,
                                    const SlotSet& slots) {
  premises.check_folder(loaded.folder);
  auto shard = std::make_shared<Shard>(shard_setup(spec, premises.engine.kernels()));
  load_slots(*shard, slots, premises.runtime.files(), loaded);
  return shard;
}

}  // namespace

// The portions are the state, the ids that are being counted, and then the past.
Packed pack_some(const Shard& shard, const Slots& wanted) {
  Packed packed{first_parcel(shard, slot_list(as_set(wanted)))};
  Shard::Contents contents = shard.pack(packed.slots);
  packed.portions = {std::move(contents.state), {{}, std::move(contents.waiting)}};
  packed.portions.insert(packed.portions.end(), contents.past.begin(), contents.past.end());
  return packed;
}

Filler::Filler(const Premises& premises, Keepers& keepers, Fill fill, std::map<TensorId, std::uint64_t> steps,
               SlotSet slots, Address<Status> finished)
    : Actor(premises.runtime, [finished](const Crashed& crashed) { finished(trouble_from(crashed.error)); }),
      premises_(premises),
      keepers_(keepers),
      fill_(std::move(fill)),
      steps_(std::move(steps)),
      slots_(slots),
      finished_(std::move(finished)) {}

Filler::~Filler() {
  for (const auto& [source, errands] : errands_) premises_.network.close(source);
}

void Filler::on(Begin /*begin*/) {
  std::map<TensorId, std::shared_ptr<Shard>> shards;
  for (const auto& [id, keeper] : keepers_) shards.emplace(id, keeper->shard());
  offload(premises_.engine.owning(), [premises = premises_, fill = fill_, slots = slots_, shards] {
    Made made;
    for (const Listed& listed : fill.view.tensors) {
      check_spec(listed.spec);
      std::shared_ptr<Shard>& shard = made.shards[listed.id];
      if (const auto loaded = std::ranges::find(fill.loaded, listed.id, &Fill::Loaded::id);
          loaded != fill.loaded.end()) {
        shard = loaded_shard(premises, listed.spec, *loaded, slots);
      } else if (shards.contains(listed.id)) {
        shard = shards.at(listed.id);
      } else {
        shard = std::make_shared<Shard>(shard_setup(listed.spec, premises.engine.kernels()));
      }
      made.lacking[listed.id] = slots & ~shard->held();
    }
    return made;
  });
}

void Filler::on(const Made& made) {
  for (const Fill::Loaded& loaded : fill_.loaded) steps_[loaded.id] = loaded.step;
  std::map<std::uint16_t, std::deque<Errand>> by_source;
  for (const Listed& listed : fill_.view.tensors) {
    if (!keepers_.contains(listed.id))
      keepers_[listed.id] =
          std::make_shared<TensorServer>(premises_, listed, made.shards.at(listed.id), steps_.at(listed.id));
    for (const std::uint16_t slot : slot_list(made.lacking.at(listed.id))) {
      std::deque<Errand>& errands = by_source[fill_.sources.at(slot)];
      if (errands.empty() || errands.back().tensor != listed.id) errands.push_back({listed.id});
      errands.back().slots.set(slot);
    }
  }
  for (auto& [rank, errands] : by_source) {
    const PeerId source = premises_.network.connect(fill_.source_addresses.at(rank));
    errands_[source] = std::move(errands);
    fetch_from(source);
  }
  if (errands_.empty()) finished_({});
}

void Filler::fetch_from(PeerId source) {
  const Errand& errand = errands_.at(source).front();
  send(premises_.network, source, Fetch{fill_.view.generation, errand.tensor, as_list(errand.slots)}, 1);
}

void Filler::on(NetworkEvent event) {
  if (const auto* gone = std::get_if<Disconnected>(&event)) {
    if (errands_.contains(gone->peer)) finished_({Fault::kUnreachable, "cannot fetch slots: " + gone->cause});
    return;
  }
  auto& [source, message] = std::get<Received>(event);
  if (!errands_.contains(source)) return;
  auto& reply = std::get<message::Reply>(message);
  const auto said = unpacked<Answer>(reply.body);
  if (said.trouble) return finished_({Fault::kUnreachable, "cannot fetch slots: " + said.trouble.text});
  const auto ledger = unpacked<Ledger>(said.details);
  const SlotSet slots = as_set(ledger.slots);
  const Errand& errand = errands_.at(source).front();
  if (slots.none() || (slots & ~errand.slots).any() || reply.portions.size() < 2)
    throw failure("a peer sent slots that were not asked for");
  TensorServer& keeper = *keepers_.at(errand.tensor);
  keeper.take_up(ledger);
  offload(premises_.engine.owning(),
          [source = source, slots, shard = keeper.shard(), parts = std::move(reply.portions)] {
            shard->unpack(slots, {parts[0], {parts.begin() + 2, parts.end()}, parts[1].tables});
            return Unpacked{source, slots};
          });
}

void Filler::on(const Unpacked& unpacked) {
  std::deque<Errand>& errands = errands_.at(unpacked.source);
  errands.front().slots &= ~unpacked.slots;
  if (errands.front().slots.none()) errands.pop_front();
  if (!errands.empty()) return fetch_from(unpacked.source);
  premises_.network.close(unpacked.source);
  errands_.erase(unpacked.source);
  if (errands_.empty()) finished_({});
}

}  // namespace lockstep::servers
