#include "store/tables/device_id_map.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "devices/thread_pool.h"
#include "store/tables/lru_order.h"

namespace lockstep::tables {
namespace {

using kernel::IdIndex;
using kernel::kNoRow;

static_assert(kNoRow == RowIndex::kAbsent);

// Each slot's rows go in order of their last step and then of their key. A free number stays with its last
// id's slot.
void link(std::span<const DeviceIdMap::Item> items, std::uint32_t clock, std::span<IdIndex::Recency> recency,
          std::span<IdIndex::Slot> slots) {
  std::vector<std::vector<std::tuple<std::uint32_t, std::uint64_t, std::uint32_t>>> orders(kSlots);
  for (std::uint32_t row = 0; row < items.size(); ++row) {
    const auto [id, count, seen] = items[row];
    if (count > 0) {
      orders[slot_of(id)].emplace_back(~(clock - seen), scatter(id), row);
    } else {
      recency[row].newer = std::exchange(slots[slot_of(id)].free, row);
    }
  }
  parallel_for(kSlots, [&](std::size_t number) {
    IdIndex::Slot& slot = slots[number];
    std::ranges::sort(orders[number]);
    for (const auto& [youth, key, row] : orders[number]) {
      recency[row] = {items[row].seen, slot.newest};
      (slot.newest == kNoRow ? slot.oldest : recency[slot.newest].newer) = row;
      slot.newest = row;
    }
  });
}

template <class T>
Array<T> grown(Device& device, const Array<T>& old, std::size_t size) {
  Array<T> larger = device.zeros<T>(size);
  device.copy(old.bytes(), larger.slice(0, old.size()).bytes());
  return larger;
}

}  // namespace

DeviceIdMap::DeviceIdMap(Kernels& kernels, bool has_recency, std::uint64_t expire_after, std::uint64_t most)
    : kernels_(kernels),
      has_recency_(has_recency),
      view_{.life = LruOrder::life_of(expire_after), .most = LruOrder::limit_of(most)},
      slots_(device().allocate<IdIndex::Slot>(kSlots)),
      numbers_(device().allocate<std::uint32_t>(1)) {
  view_.slots = slots_.data();
  view_.numbers = numbers_.data();
  assign({});
}

template <class T>
void DeviceIdMap::write(const Array<T>& target, std::size_t first, std::span<const T> values) {
  device().copy(device().upload(Array<T>::copy_of(values)).bytes(),
                target.slice(first, values.size()).bytes());
}

std::span<IdIndex::Slot> DeviceIdMap::known_slots() const {
  if (known_slots_.empty()) known_slots_ = device().download(slots_);
  return known_slots_.span();
}

void DeviceIdMap::write_sizes(std::size_t numbers) {
  const auto count = static_cast<std::uint32_t>(numbers);
  write<IdIndex::Slot>(slots_, 0, known_slots());
  write<std::uint32_t>(numbers_, 0, {&count, 1});
  hear_count(count);
}

std::size_t DeviceIdMap::size_of(std::size_t slot) const { return known_slots()[slot].size; }

std::size_t DeviceIdMap::numbers() const {
  if (!is_exact_) hear_count(device().download(numbers_)[0]);
  return bound_;
}

void DeviceIdMap::hear_count(std::uint32_t numbers) const {
  bound_ = numbers;
  is_exact_ = true;
}

std::vector<DeviceIdMap::Item> DeviceIdMap::items(std::size_t first, std::size_t count) const {
  const Array<IdIndex::Entry> entries = device().download(entries_.slice(first, count));
  const Array<IdIndex::Recency> recency =
      has_recency_ ? device().download(recency_.slice(first, count)) : recency_;
  std::vector<Item> all(count);
  for (std::size_t i = 0; i < count; ++i)
    all[i] = {entries[i].id, entries[i].count, has_recency_ ? recency[i].seen : 0};
  return all;
}

void DeviceIdMap::reserve(std::size_t added) {
  if (bound_ + added <= capacity() || numbers() + added <= capacity()) return;
  if (bound_ + added >= kNoRow)
    throw failure("one worker's part of a table has 2^32 rows", "use more workers");
  const std::size_t size = std::min<std::size_t>((bound_ + added) * 3 / 2, kNoRow);
  entries_ = grown(device(), entries_, size);
  if (has_recency_) recency_ = grown(device(), recency_, size);
  rehash();
}

void DeviceIdMap::rehash() {
  buckets_ = device().upload(Array<std::uint32_t>::filled(std::bit_floor(capacity() | 1U), kNoRow));
  view_.buckets = buckets_.data();
  view_.bucket_mask = buckets_.size() - 1;
  view_.entries = entries_.data();
  view_.recency = recency_.data();
  kernels_.index_ids({kernel::ChainEntries{view_, 0, bound_}});
}

void DeviceIdMap::assign(std::span<const Item> items) {
  // Never empty, since kernels tell an index with recency by that array.
  const auto entries = Array<IdIndex::Entry>::filled(items.size() + 1, {});
  const auto recency = Array<IdIndex::Recency>::filled(has_recency_ ? entries.size() : 0, {});
  known_slots_ = Array<IdIndex::Slot>::filled(kSlots, {});
  for (std::size_t row = 0; row < items.size(); ++row) {
    entries[row] = {items[row].id, kNoRow, items[row].count};
    known_slots_[slot_of(items[row].id)].size += items[row].count > 0 ? 1 : 0;
  }
  if (has_recency_) link(items, view_.clock, recency.span(), known_slots_.span());
  is_linked_ = true;
  entries_ = device().upload(entries);
  recency_ = device().upload(recency);
  write_sizes(items.size());
  rehash();
}

void DeviceIdMap::begin_step(std::size_t most_added) {
  if (!is_linked_) assign(items(0, numbers()));
  reserve(most_added);
  bound_ += most_added;
  is_exact_ = false;
  known_slots_ = {};
  view_.clock += has_recency_ ? 1 : 0;
}

std::size_t DeviceIdMap::add(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> counts,
                             std::span<const std::uint32_t> ages) {
  const std::size_t first = numbers();
  reserve(ids.size());
  const std::span<IdIndex::Slot> slots = known_slots();
  std::vector<IdIndex::Entry> entries;
  std::vector<IdIndex::Recency> recency;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    entries.push_back({ids[i], kNoRow, counts.empty() ? 1 : std::max(counts[i], 1U)});
    recency.push_back({view_.clock - (ages.empty() ? 0 : std::min(ages[i], LruOrder::kLongestLife))});
    ++slots[slot_of(ids[i])].size;
  }
  write<IdIndex::Entry>(entries_, first, entries);
  if (has_recency_) write<IdIndex::Recency>(recency_, first, recency);
  write_sizes(first + ids.size());
  is_linked_ = !has_recency_;
  kernels_.index_ids({kernel::ChainEntries{view_, first, ids.size()}});
  return first;
}

std::vector<RowIndex::Move> DeviceIdMap::keep_only(const SlotSet& slots) {
  std::vector<RowIndex::Move> moves;
  if (std::ranges::none_of(slot_list(~slots), [&](std::uint16_t slot) { return size_of(slot) > 0; }))
    return moves;
  std::vector<Item> all = items(0, numbers());
  const auto stays = [&](const Item& item) { return item.count > 0 && slots[slot_of(item.id)]; };
  const auto left = static_cast<std::uint32_t>(std::ranges::count_if(all, stays));
  for (std::uint32_t gap = 0, last = left; gap < left; ++gap) {
    if (stays(all[gap])) continue;
    while (!stays(all[last])) ++last;
    all[gap] = all[last];
    moves.push_back({last++, gap});
  }
  assign(std::span(all).first(left));
  return moves;
}

}  // namespace lockstep::tables
