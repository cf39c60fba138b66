#include "replication/mover.h"

namespace lockstep::replication {
namespace {

// Bounds the memory that a move takes, unless one slot is larger.
constexpr std::size_t kParcelBytes = std::size_t{16} << 20;

void expect_of_peer(bool holds, const char* otherwise) {
  if (!holds) throw failure(std::string("a peer sent ") + otherwise);
}

// The first few of the wanted slots: as many as one parcel should carry.
tables::SlotSet first_parcel(const Shard& shard, const Array<std::uint16_t>& wanted) {
  tables::SlotSet slots;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < wanted.size() && bytes < kParcelBytes; ++i) {
    slots.set(wanted[i]);
    bytes += shard.bytes_of(wanted[i]);
  }
  return slots;
}

}  // namespace

Mover::Mover(Runtime& runtime, Address<Crashed> supervisor, WorkQueue& queue, message::Start start,
             Shards shards, Handlers handlers)
    : Actor(runtime, std::move(supervisor)),
      queue_(queue),
      start_(std::move(start)),
      shards_(std::move(shards)),
      handlers_(std::move(handlers)) {}

void Mover::on(Begin begin) {
  offload(queue_, [start = start_, shards = shards_, prepare = std::move(begin.prepare)] {
    if (prepare) prepare();
    const tables::SlotSet wanted =
        tables::Placement(start.owner_count, start.owners.span(), start.copies.span(), 0).held_by(start.rank);
    Lacking lacking;
    for (const auto& [id, replicated] : shards) {
      for (const std::uint16_t slot : tables::slot_list(wanted & ~replicated->shard()->held())) {
        expect_of_peer(slot < start.sources.size() && start.sources[slot] < start.addresses.size() &&
                           start.sources[slot] != start.rank,
                       "no source for a slot");
        lacking.slots[start.sources[slot]][id].set(slot);
      }
    }
    return lacking;
  });
}

void Mover::on(Lacking lacking) {
  lacking_ = std::move(lacking);
  for (const auto& [source, shards] : lacking_.slots) fetch_from(source);
  if (lacking_.slots.empty()) handlers_.finished();
}

void Mover::fetch_from(std::uint32_t source) const {
  const auto& [shard, slots] = *lacking_.slots.at(source).begin();
  handlers_.ask(source, {start_.generation, shard, tables::slot_list(slots)});
}

void Mover::on(Asked asked) {
  expect_of_peer(shards_.contains(asked.fetch.shard) && tables::slot_set(asked.fetch.slots).any(),
                 "a request for slots that are not here");
  const std::shared_ptr<ReplicatedShard> replicated = shards_.at(asked.fetch.shard);
  offload(queue_, [replicated, source = start_.rank, asked = std::move(asked)] {
    const Shard& shard = *replicated->shard();
    const tables::SlotSet slots = first_parcel(shard, asked.fetch.slots);
    Shard::Contents contents = shard.pack(slots);
    return Packed{asked.asker,
                  {asked.fetch.generation, asked.fetch.shard, source, tables::slot_list(slots),
                   std::move(contents.state), std::move(contents.past), std::move(contents.waiting)}};
  });
}

void Mover::on(Packed packed) const {
  shards_.at(packed.parcel.shard)->add_to(packed.parcel);
  handlers_.answer(packed.asker, std::move(packed.parcel));
}

void Mover::on(message::Parcel parcel) {
  const tables::SlotSet slots = tables::slot_set(parcel.slots);
  const auto asked = lacking_.slots.find(parcel.source);
  expect_of_peer(asked != lacking_.slots.end() && asked->second.begin()->first == parcel.shard &&
                     slots.any() && (slots & ~asked->second.begin()->second).none(),
                 "slots that were not asked for");
  const std::shared_ptr<ReplicatedShard> replicated = shards_.at(parcel.shard);
  replicated->take_from(parcel);
  offload(queue_, [replicated, slots, parcel = std::move(parcel)]() mutable {
    replicated->unpack(slots, {std::move(parcel.state), std::move(parcel.past), std::move(parcel.waiting)});
    return Unpacked{parcel.source, parcel.shard, slots};
  });
}

void Mover::on(const Unpacked& unpacked) {
  std::map<std::uint64_t, tables::SlotSet>& rest = lacking_.slots.at(unpacked.source);
  rest.at(unpacked.shard) &= ~unpacked.slots;
  if (rest.at(unpacked.shard).none()) rest.erase(unpacked.shard);
  if (!rest.empty()) return fetch_from(unpacked.source);
  lacking_.slots.erase(unpacked.source);
  if (lacking_.slots.empty()) handlers_.finished();
}

message::Wait Mover::wait() const {
  if (lacking_.slots.empty()) return {};
  return {message::Wait::For::kShards, start_.steps.empty() ? 0 : start_.steps[0].step,
          lacking_.slots.begin()->first, lacking_.slots.rbegin()->first};
}

}  // namespace lockstep::replication
