#include "worker/trainer/mover.h"

namespace lockstep {
namespace {

// Bounds the memory that a move takes, unless one slot is larger.
constexpr std::size_t kParcelBytes = std::size_t{16} << 20;

}  // namespace

SlotSet first_parcel(const Shard& shard, const Array<std::uint16_t>& wanted) {
  SlotSet slots;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < wanted.size() && bytes < kParcelBytes; ++i) {
    slots.set(wanted[i]);
    bytes += shard.bytes_of(wanted[i]);
  }
  return slots;
}

Mover::Mover(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
             std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> holding, Post post,
             message::Ready ready)
    : Actor(runtime, std::move(supervisor)),
      engine_(engine),
      workload_(std::move(workload)),
      holding_(std::move(holding)),
      post_(std::move(post)),
      ready_(std::move(ready)) {}

void Mover::on(message::Start start) {
  step_ = start.tally.step;
  offload(engine_.owning(), [workload = workload_, holding = holding_, start = std::move(start)] {
    holding->resume(start);
    Lacking lacking;
    for (const std::uint16_t slot :
         slot_list(workload->placement.held_by(start.rank) & ~holding->shard()->held())) {
      expect(slot < start.sources.size() && start.sources[slot] < start.addresses.size() &&
                 start.sources[slot] != start.rank,
             "no source for a slot");
      lacking.by_source[start.sources[slot]].set(slot);
    }
    return lacking;
  });
}

void Mover::on(Lacking lacking) {
  lacking_ = std::move(lacking.by_source);
  for (const auto& [source, slots] : lacking_) fetch_from(source);
  if (lacking_.empty()) post_.to_coordinator(ready_);
}

void Mover::fetch_from(std::uint32_t source) const {
  post_.to_member(source,
                  message::Fetch{workload_->generation, workload_->rank, slot_list(lacking_.at(source))});
}

void Mover::on(const message::Fetch& fetch) {
  expect(fetch.asker < workload_->placement.owners() && slot_set(fetch.slots).any(),
         "a fetch that does not fit the job");
  offload(engine_.owning(), [workload = workload_, holding = holding_, fetch] {
    const Shard& shard = *holding->shard();
    const SlotSet slots = first_parcel(shard, fetch.slots);
    Shard::Contents contents = shard.pack(slots);
    message::Parcel parcel{fetch.generation,          workload->rank,           slot_list(slots),
                           std::move(contents.state), std::move(contents.past), std::move(contents.waiting)};
    return Packed{fetch.asker, std::move(parcel)};
  });
}

void Mover::on(message::Parcel parcel) {
  const SlotSet slots = slot_set(parcel.slots);
  const auto asked = lacking_.find(parcel.source);
  expect(asked != lacking_.end() && slots.any() && (slots & ~asked->second).none(),
         "slots that were not asked for");
  offload(engine_.owning(), [holding = holding_, slots, parcel = std::move(parcel)]() mutable {
    holding->unpack(slots, {std::move(parcel.state), std::move(parcel.past), std::move(parcel.waiting)});
    return Unpacked{parcel.source, slots};
  });
}

void Mover::on(const Unpacked& unpacked) {
  SlotSet& rest = lacking_.at(unpacked.source);
  rest &= ~unpacked.slots;
  if (rest.any()) return fetch_from(unpacked.source);
  lacking_.erase(unpacked.source);
  if (lacking_.empty()) post_.to_coordinator(ready_);
}

message::Wait Mover::wait() const {
  if (lacking_.empty()) return {};
  return {message::Wait::For::kShards, step_, lacking_.begin()->first, lacking_.rbegin()->first};
}

}  // namespace lockstep
