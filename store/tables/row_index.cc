#include "store/tables/row_index.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "base/prefetch.h"

namespace lockstep::tables {
namespace {

constexpr std::size_t kLookAhead = 32;
constexpr std::size_t kFoundAtOnce = 1024;

bool is_crowded(std::size_t used, std::size_t capacity) { return 4 * used > 3 * capacity; }

// Every later array is larger, so the heap would keep this one's pages as a hole.
template <class Entry>
void discard(std::vector<Entry> entries) {
  constexpr std::size_t kAnyPage = std::size_t{64} << 10;
  void* first = entries.data();
  std::size_t size = entries.size() * sizeof(Entry);
  if (std::align(kAnyPage, kAnyPage, first, size) != nullptr)
    madvise(first, size - size % kAnyPage, MADV_DONTNEED);
}

}  // namespace

std::size_t RowIndex::Slot::probe(std::uint64_t id, std::uint64_t scattered) const {
  std::size_t at = home(scattered);
  while (entries[at].row != kAbsent && entries[at].id != id) at = after(at);
  return at;
}

// Slots fill at one pace, so with the same sizes they would all grow within a few steps.
void RowIndex::Slot::grow(std::size_t number) {
  constexpr std::size_t kGoldenStride = 633;  // Spreads any run of slots evenly.
  constexpr double kGrowth = 1.5;
  double capacity = 4 * (1 + (kGrowth - 1) * static_cast<double>(number * kGoldenStride % kSlots) / kSlots);
  while (is_crowded(used, static_cast<std::size_t>(capacity))) capacity *= kGrowth;
  std::vector<Entry> old = std::exchange(entries, std::vector<Entry>(static_cast<std::size_t>(capacity)));
  for (const Entry& entry : old) {
    if (entry.row != kAbsent) entries[probe(entry.id, scatter(entry.id))] = entry;
  }
  discard(std::move(old));
}

// Moves back each later entry of the run whose probe passes the gap.
void RowIndex::Slot::close_gap(std::size_t gap) {
  const auto distance = [&](std::size_t from, std::size_t to) {
    return to >= from ? to - from : to + entries.size() - from;
  };
  for (std::size_t at = after(gap); entries[at].row != kAbsent; at = after(at)) {
    if (distance(home(scatter(entries[at].id)), at) < distance(gap, at)) continue;
    entries[gap] = entries[at];
    gap = at;
  }
  entries[gap] = {};
}

// Unless it is inlined, GCC may find that it has no effect.
[[gnu::always_inline]] inline void RowIndex::prefetch(std::uint64_t id) const {
  const std::uint64_t scattered = scatter(id);
  const Slot& slot = slots_[slot_of_scattered(scattered)];
  __builtin_prefetch(&slot.entries[slot.home(scattered)]);
}

// Most ids lie within a few entries of home. Those are fetched ahead, and compared without a branch, since a
// wrong guess would hold up the fetches. The rest wait until their next entries have been fetched too.
void RowIndex::find_some(std::span<const std::uint64_t> ids, std::uint32_t* rows) const {
  constexpr std::size_t kNear = 5;  // They span at most two lines of the cache.
  static constexpr std::array<Entry, 2 * kNear> kNowhere{};
  std::array<const Entry*, kFoundAtOnce> homes;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const std::uint64_t scattered = scatter(ids[i]);
    const Slot& slot = slots_[slot_of_scattered(scattered)];
    const std::size_t home = slot.home(scattered);
    homes[i] = home + kNear <= slot.entries.size() ? &slot.entries[home] : kNowhere.data();
  }
  const auto fetch = [](const Entry* first) {
    prefetch_far(first);
    prefetch_far(reinterpret_cast<const char*>(first) + kNear * sizeof(Entry) - 1);
  };
  std::for_each_n(homes.begin(), ids.size(), fetch);

  std::array<std::uint16_t, kFoundAtOnce> unfound;
  std::size_t count = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    std::uint32_t row = kAbsent;
    std::uint32_t highest = 0;  // kAbsent if the run of entries ends here.
#pragma GCC unroll 8
    for (const Entry& entry : std::span<const Entry, kNear>(homes[i], kNear)) {
      row &= entry.row | (static_cast<std::uint32_t>(entry.id == ids[i]) - 1);
      highest = std::max(highest, std::uint32_t{entry.row});
    }
    rows[i] = row;
    unfound[count] = static_cast<std::uint16_t>(i);
    count +=
        static_cast<std::size_t>(row == kAbsent) & (static_cast<std::size_t>(highest != kAbsent) |
                                                    static_cast<std::size_t>(homes[i] == kNowhere.data()));
  }
  for (const std::size_t i : std::span(unfound).first(count)) fetch(homes[i] + kNear);
  for (const std::size_t i : std::span(unfound).first(count)) {
    const std::uint64_t scattered = scatter(ids[i]);
    const Slot& slot = slots_[slot_of_scattered(scattered)];
    rows[i] = slot.entries[slot.probe(ids[i], scattered)].row;
  }
}

// Ids beyond the array are set aside without a branch, and then hashed together.
void RowIndex::find_some_directly(std::span<const std::uint64_t> ids, std::uint32_t* rows) const {
  const std::span<const std::uint32_t> direct = direct_.rows();
  const auto entry = [&](std::uint64_t id) { return direct.data() + std::min(id, direct.size() - 1); };
  for (const std::uint64_t id : ids) prefetch_far(entry(id));
  std::array<std::uint16_t, kFoundAtOnce> places;
  std::size_t count = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    rows[i] = *entry(ids[i]);
    places[count] = static_cast<std::uint16_t>(i);
    count += static_cast<std::size_t>(ids[i] >= direct.size());
  }
  if (count == 0) return;
  std::array<std::uint64_t, kFoundAtOnce> others;
  std::array<std::uint32_t, kFoundAtOnce> found;
  for (std::size_t i = 0; i < count; ++i) others[i] = ids[places[i]];
  find_some({others.data(), count}, found.data());
  for (std::size_t i = 0; i < count; ++i) rows[places[i]] = found[i];
}

void RowIndex::find(std::span<const std::uint64_t> ids, std::uint32_t* rows) const {
  const auto find_part = direct_ids() > 0 ? &RowIndex::find_some_directly : &RowIndex::find_some;
  for (std::size_t first = 0; first < ids.size(); first += kFoundAtOnce)
    (this->*find_part)(ids.subspan(first, std::min(kFoundAtOnce, ids.size() - first)), rows + first);
}

void RowIndex::extend_direct(std::size_t added) {
  direct_.extend(added, kFoundAtOnce,
                 [this](std::span<const std::uint64_t> ids, std::uint32_t* rows) { find_some(ids, rows); });
}

std::vector<std::uint32_t> RowIndex::add(std::span<const std::uint64_t> ids) {
  if (size() + ids.size() >= kAbsent)
    throw failure("one worker's part of a table has 2^32 rows", "use more workers");
  // A slot grows once for them all. Ids in another index's order would pile up in one that grew as they came.
  for (const std::uint64_t id : ids) ++slots_[slot_of(id)].used;
  std::vector<std::uint32_t> rows(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size()) prefetch(ids[i + kLookAhead]);
    const std::uint64_t scattered = scatter(ids[i]);
    Slot& slot = slots_[slot_of_scattered(scattered)];
    if (is_crowded(slot.used, slot.entries.size())) slot.grow(slot_of_scattered(scattered));
    Entry& entry = slot.entries[slot.probe(ids[i], scattered)];
    if (entry.row != kAbsent) throw failure("a table was given one id twice");
    if (free_.empty()) {
      rows[i] = static_cast<std::uint32_t>(numbers_++);
    } else {
      rows[i] = free_.back();
      free_.pop_back();
    }
    entry = {ids[i], rows[i]};
    direct_.add(ids[i], rows[i]);
  }
  extend_direct(ids.size());
  return rows;
}

void RowIndex::erase(std::span<const std::uint64_t> ids) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size()) prefetch(ids[i + kLookAhead]);
    const std::uint64_t scattered = scatter(ids[i]);
    Slot& slot = slots_[slot_of_scattered(scattered)];
    const std::size_t at = slot.probe(ids[i], scattered);
    require(slot.entries[at].row != kAbsent, "an id that is erased is present");
    free_.push_back(std::uint32_t{slot.entries[at].row});
    slot.close_gap(at);
    --slot.used;
    direct_.erase(ids[i]);
  }
}

std::vector<RowIndex::Move> RowIndex::keep_only(const SlotSet& kept) {
  const std::size_t before = size();
  const Array<std::uint16_t> gone = slot_list(~kept);
  std::size_t left = before;
  for (const std::uint16_t slot : gone) left -= slots_[slot].used;
  std::vector<Move> moves;
  if (left == before) return moves;
  const auto note_gap = [&](std::uint32_t row) {
    if (row < left) moves.push_back({.to = row});
  };
  std::ranges::for_each(std::exchange(free_, {}), note_gap);
  for (const std::uint16_t slot : gone) {
    visit(slot, [&](std::uint64_t /*id*/, std::uint32_t row) { note_gap(row); });
    discard(std::exchange(slots_[slot], {}).entries);
  }
  numbers_ = left;
  auto gap = moves.begin();
  direct_ = {};
  for (Slot& slot : slots_) {
    for (Entry& entry : slot.entries) {
      if (entry.row == kAbsent) continue;
      direct_.add(entry.id, entry.row);
      if (entry.row < left) continue;
      gap->from = entry.row;
      entry.row = gap++->to;
    }
  }
  extend_direct(left);
  return moves;
}

}  // namespace lockstep::tables
