#pragma once

#include <cstdint>

#include "ops/kernels/cuda/rows.h"
#include "ops/kernels/index_kernels.h"

// The GPU's kernels that find, admit and evict ids. A thread takes an id or, where the order of recency
// matters, a whole slot.
namespace lockstep::gpu {

using kernel::kNoRow;

// Nothing looks an id up while entries are being chained.
LOCKSTEP_DEVICE inline void chain(const kernel::IdIndex& index, std::uint32_t row) {
  index.entries[row].next = atomic_exchange(&index.bucket(index.entries[row].id), row);
}

struct FindCell {
  kernel::FindRows args;

  LOCKSTEP_DEVICE void operator()(size_t i, size_t /*only*/) const {
    if (i >= args.ids.size()) return;
    const std::uint32_t row = args.index.find(args.ids.ids[i]);
    if (args.rows != nullptr) args.rows[i] = row;
    if (args.seen != nullptr) args.seen[i] = row == kNoRow ? 0 : args.index.recency[row].seen;
    if (args.addresses != nullptr) args.addresses[i] = args.places.address(row);
  }
};

struct ChainCell {
  kernel::ChainEntries args;

  LOCKSTEP_DEVICE void operator()(size_t i, size_t /*only*/) const {
    const auto row = static_cast<std::uint32_t>(args.first + i);
    if (args.index.entries[row].count > 0) chain(args.index, row);
  }
};

struct SightCell {
  kernel::SightIds args;

  LOCKSTEP_DEVICE void operator()(size_t i, size_t /*only*/) const {
    if (i >= args.ids.size()) return;
    const std::uint64_t id = args.ids.ids[i];
    kernel::Sighting sighting{args.index.find(id),
                              args.offsets != nullptr ? args.offsets[i + 1] - args.offsets[i] : 1};
    if (args.waiting_sightings != nullptr) {
      const std::uint32_t waiting = sighting.row == kNoRow ? args.waiting.find(id) : kNoRow;
      const std::uint32_t earlier = waiting == kNoRow ? 0 : args.waiting.entries[waiting].count;
      sighting.count += earlier < ~sighting.count ? earlier : ~sighting.count;
      sighting.refused = sighting.row == kNoRow && sighting.count < args.min_count;
      args.waiting_sightings[i] = {waiting, sighting.count};
    }
    args.sightings[i] = sighting;
  }
};

// One slot's share of a step's ids, and its rows in order of recency.
struct SlotView {
  LOCKSTEP_DEVICE SlotView(const kernel::IdIndex& whole, const kernel::DistinctIds& ids, size_t number)
      : index(whole),
        slot(whole.slots[number]),
        begin(ids_before(ids, number)),
        end(ids_before(ids, number + 1)) {}

  LOCKSTEP_DEVICE static size_t ids_before(const kernel::DistinctIds& ids, size_t number) {
    return bisect(0, ids.size(), [&](size_t i) { return kernel::slot_of(ids.ids[i]) < number; });
  }

  LOCKSTEP_DEVICE void unlink(std::uint32_t row) const {
    const kernel::IdIndex::Recency links = index.recency[row];
    (links.older == kNoRow ? slot.oldest : index.recency[links.older].newer) = links.newer;
    (links.newer == kNoRow ? slot.newest : index.recency[links.newer].older) = links.older;
  }
  LOCKSTEP_DEVICE void append(std::uint32_t row) const {
    index.recency[row] = {index.clock, slot.newest, kNoRow};
    (slot.newest == kNoRow ? slot.oldest : index.recency[slot.newest].newer) = row;
    slot.newest = row;
  }

  const kernel::IdIndex& index;
  kernel::IdIndex::Slot& slot;
  size_t begin;
  size_t end;
};

struct EvictCell {
  kernel::EvictIds args;

  // The row is in no list.
  LOCKSTEP_DEVICE void release(const SlotView& view, std::uint32_t row) const {
    args.index.entries[row].count = 0;
    args.index.recency[row].newer = view.slot.free;
    view.slot.free = row;
    ++view.slot.evicted;
    --view.slot.size;
    if (args.leaving != nullptr) args.leaving[1 + atomic_add(args.leaving, 1)] = args.index.entries[row].id;
  }

  // Those that have a row come first, then those seen most, and then those that come first in the step.
  LOCKSTEP_DEVICE void refuse_all_but(const SlotView& view, size_t room) const {
    const auto rank = [&](size_t i) {
      return (args.sightings[i].row == kNoRow ? size_t{1} << 32U : 0) | ~args.sightings[i].count;
    };
    const auto count_below = [&](size_t limit) {
      size_t count = 0;
      for (size_t i = view.begin; i < view.end; ++i)
        count += !args.sightings[i].refused && rank(i) < limit ? 1 : 0;
      return count;
    };
    const size_t last =
        bisect(0, size_t{1} << 33U, [&](size_t limit) { return count_below(limit + 1) < room; });
    size_t ties = room - count_below(last);
    for (size_t i = view.begin; i < view.end; ++i) {
      kernel::Sighting& sighting = args.sightings[i];
      if (sighting.refused || rank(i) < last) continue;
      sighting.refused = rank(i) > last || ties == 0;
      if (!sighting.refused) --ties;
    }
  }

  LOCKSTEP_DEVICE void operator()(size_t number, size_t /*only*/) const {
    const kernel::IdIndex& index = args.index;
    const SlotView view(index, args.ids, number);
    const size_t quota = index.most / kernel::kSlots + (number < index.most % kernel::kSlots ? 1 : 0);
    size_t idle = view.slot.size;
    size_t wanted = 0;
    for (size_t i = view.begin; i < view.end; ++i) wanted += args.sightings[i].refused ? 0 : 1;
    if (wanted > quota) refuse_all_but(view, quota);
    for (size_t i = view.begin; i < view.end; ++i) {
      kernel::Sighting& sighting = args.sightings[i];
      if (sighting.row == kNoRow) continue;
      view.unlink(sighting.row);
      --idle;
      if (!sighting.refused) continue;
      release(view, sighting.row);
      sighting.row = kNoRow;
    }
    for (const size_t room = wanted < quota ? quota - wanted : 0; idle > 0; --idle) {
      const std::uint32_t oldest = view.slot.oldest;
      if (idle <= room && index.clock - index.recency[oldest].seen < index.life) break;
      view.unlink(oldest);
      release(view, oldest);
    }
  }
};

// Slots share buckets, so several threads may mend one chain at once. That is safe: each points every entry
// in use at the next one in use, and finds the same one by the old links as by the new.
struct UnchainCell {
  kernel::UnchainEvicted args;

  LOCKSTEP_DEVICE void operator()(size_t number, size_t /*only*/) const {
    const kernel::IdIndex& index = args.index;
    kernel::IdIndex::Slot& slot = index.slots[number];
    for (std::uint32_t row = slot.free; slot.evicted > 0; --slot.evicted, row = index.recency[row].newer) {
      for (volatile std::uint32_t* link = &index.bucket(index.entries[row].id); link != nullptr;) {
        std::uint32_t next = *link;
        while (next != kNoRow && index.entries[next].count == 0) next = index.entries[next].next;
        *link = next;
        link = next == kNoRow ? nullptr : &index.entries[next].next;
      }
    }
  }
};

// Its cells are ids or, in an index with recency, slots.
struct AdmitCell {
  kernel::AdmitIds args;

  LOCKSTEP_DEVICE void admit(size_t i) const {
    const kernel::IdIndex& index = args.index;
    kernel::Sighting& sighting = args.sightings[i];
    if (sighting.refused || sighting.row != kNoRow) return;
    kernel::IdIndex::Slot& slot = index.slots[kernel::slot_of(args.ids.ids[i])];
    sighting.is_new = true;
    sighting.row = slot.free;
    if (sighting.row == kNoRow) {
      sighting.row = atomic_add(index.numbers, 1);
    } else {
      slot.free = index.recency[sighting.row].newer;
    }
    atomic_add(&slot.size, 1);
    index.entries[sighting.row] = {args.ids.ids[i], kNoRow, 1};
    chain(index, sighting.row);
  }

  LOCKSTEP_DEVICE void operator()(size_t cell, size_t /*only*/) const {
    if (args.index.recency == nullptr) {
      if (cell < args.ids.size()) admit(cell);
      return;
    }
    const SlotView view(args.index, args.ids, cell);
    for (size_t i = view.begin; i < view.end; ++i) {
      admit(i);
      const kernel::Sighting sighting = args.sightings[i];
      if (sighting.refused) continue;
      view.append(sighting.row);
      if (sighting.count > 0) args.index.entries[sighting.row].count = sighting.count;
    }
  }
};

// A team for each id.
struct PlaceCell {
  kernel::PlaceRows args;

  LOCKSTEP_DEVICE void operator()(size_t i, size_t member) const {
    const bool is_live = i < args.ids.size();
    const kernel::Sighting sighting = is_live ? args.sightings[i] : kernel::Sighting{};
    float* row = args.places.address(sighting.row);
    for (size_t column = member; sighting.is_new && column < args.places.stride; column += kTeamSize)
      row[column] = column < args.width ? first_value(args.init, args.ids.ids[i], column) : 0;
    if (member > 0) return;
    args.addresses[args.order != nullptr ? args.order[i] : i] = row;
    if (is_live && args.waiting_sightings != nullptr) args.waiting_sightings[i].refused = !sighting.refused;
  }
};

}  // namespace lockstep::gpu
