#include "store/tables/device_index.h"

#include <algorithm>
#include <numeric>

#include "store/tables/lru_order.h"

namespace lockstep::tables {

DeviceIndex::DeviceIndex(Kernels& kernels, const TableOptions& bounds)
    : kernels_(kernels),
      bounds_(bounds),
      rows_(kernels, bounds.drops_rows(), bounds.expire_after, bounds.max_rows) {
  if (bounds.counts_ids()) waiting_.emplace(kernels, true, bounds.expire_after, bounds.most_counted());
}

std::size_t DeviceIndex::size() const {
  std::size_t total = 0;
  for (std::size_t slot = 0; slot < kSlots; ++slot) total += size_of(slot);
  return total;
}

std::vector<const DeviceIdMap*> DeviceIndex::maps() const {
  return waiting_ ? std::vector{&rows_, &*waiting_} : std::vector{&rows_};
}

std::vector<TableIndex::Entry> DeviceIndex::find_in(const DeviceIdMap& map,
                                                    std::span<const std::uint64_t> ids) const {
  if (ids.empty()) return {};
  const bool has_recency = map.view().recency != nullptr;
  const auto found = device().allocate<std::uint32_t>((has_recency ? 2 : 1) * ids.size());
  kernels_.index_ids(
      {kernel::FindRows{map.view(),
                        {device().upload(Array<std::uint64_t>::copy_of(ids)).data(), ids.size()},
                        found.data(),
                        has_recency ? &found[ids.size()] : nullptr}});
  const Array<std::uint32_t> on_host = device().download(found);
  std::vector<Entry> entries(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i)
    entries[i] = {ids[i], on_host[i], has_recency ? on_host[ids.size() + i] : 0};
  return entries;
}

Array<float*> DeviceIndex::locate(std::span<const std::uint64_t> ids, const RowChunks& chunks) const {
  auto addresses = Array<float*>::allocate(ids.size());
  std::ranges::transform(find(ids), addresses.begin(),
                         [&](const Entry& entry) { return chunks.address(entry.row); });
  return addresses;
}

Array<float*> DeviceIndex::locate_for_step(const Array<std::uint64_t>& ids, const std::uint64_t* uploaded,
                                           const RowChunks& chunks) const {
  return addresses_of({uploaded, ids.size()}, chunks);
}

Array<float*> DeviceIndex::addresses_of(const kernel::DistinctIds& ids, const RowChunks& chunks) const {
  Array<float*> addresses = device().allocate<float*>(ids.room);
  kernels_.index_ids({kernel::FindRows{
      .index = rows_.view(), .ids = ids, .places = chunks.on_device(), .addresses = addresses.data()}});
  return addresses;
}

std::vector<TableIndex::Entry> DeviceIndex::list(std::size_t part, const SlotSet& slots) const {
  const std::size_t first = part * kNumbersInAPart;
  std::vector<Entry> entries;
  auto row = static_cast<std::uint32_t>(first);
  for (const auto [id, count, seen] :
       rows_.items(first, std::min(kNumbersInAPart, rows_.capacity() - first))) {
    if (count > 0 && slots[slot_of(id)]) entries.push_back({id, row, seen});
    ++row;
  }
  return entries;
}

TableRows DeviceIndex::list_waiting(const SlotSet& slots) const {
  if (!waiting_) return {};
  std::vector<DeviceIdMap::Item> items = waiting_->items(0, waiting_->numbers());
  std::erase_if(items,
                [&](const DeviceIdMap::Item& item) { return item.count == 0 || !slots[slot_of(item.id)]; });
  TableRows waiting{.ids = Array<std::uint64_t>::allocate(items.size()),
                    .counts = Array<std::uint32_t>::allocate(items.size()),
                    .ages = Array<std::uint32_t>::allocate(items.size())};
  for (std::size_t i = 0; i < items.size(); ++i) {
    waiting.ids[i] = items[i].id;
    waiting.counts[i] = items[i].count;
    waiting.ages[i] = waiting_->view().clock - items[i].seen;
  }
  return waiting;
}

Array<float*> DeviceIndex::admit(std::span<const TableRows> gradient, RowChunks& chunks,
                                 const Dropping& dropping) {
  if (!bounds_.drops_rows() && !waiting_) {
    std::vector<std::uint64_t> ids;
    for (const TableRows& part : gradient) ids.insert(ids.end(), part.ids.begin(), part.ids.end());
    return step({device().upload(Array<std::uint64_t>::copy_of(ids)).data(), ids.size()}, nullptr, nullptr,
                chunks, {});
  }
  const std::vector<SeenId> seen_ids = ids_seen_in(gradient, nullptr);
  const auto ids = Array<std::uint64_t>::allocate(seen_ids.size());
  const auto order = Array<std::uint32_t>::allocate(ids.size());
  const auto offsets = Array<std::uint32_t>::filled(ids.size() + 1, 0);  // They may wrap around.
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ids[i] = seen_ids[i].id;
    order[i] = seen_ids[i].place;
    offsets[i + 1] = offsets[i] + seen_ids[i].count;
  }
  return step({device().upload(ids).data(), ids.size()}, device().upload(offsets).data(),
              device().upload(order).data(), chunks, dropping);
}

Array<float*> DeviceIndex::step(const kernel::DistinctIds& ids, const std::uint32_t* offsets,
                                const std::uint32_t* order, RowChunks& chunks, const Dropping& dropping) {
  // The bound may be far above the true count, and rows are too large to reserve for it.
  if (!chunks.has_room_for(rows_.bound() + ids.room)) chunks.reserve(rows_.numbers() + ids.room);
  rows_.begin_step(ids.room);
  if (waiting_) waiting_->begin_step(ids.room);
  const auto sightings = device().allocate<kernel::Sighting>(ids.room);
  const auto waiting_sightings = device().allocate<kernel::Sighting>(waiting_ ? ids.room : 0);
  Array<float*> addresses = device().allocate<float*>(ids.room);
  kernels_.index_ids(
      {kernel::SightIds{rows_.view(), waiting_ ? waiting_->view() : kernel::IdIndex(), ids, offsets,
                        bounds_.min_count, sightings.data(), waiting_sightings.data()}});
  evict_and_admit(rows_, ids, sightings.data(), dropping);
  kernels_.index_ids({kernel::PlaceRows{ids, sightings.data(), waiting_sightings.data(), chunks.on_device(),
                                        chunks.init(), chunks.width(), addresses.data(), order}});
  if (waiting_) evict_and_admit(*waiting_, ids, waiting_sightings.data(), {});
  return addresses;
}

void DeviceIndex::evict_and_admit(const DeviceIdMap& map, const kernel::DistinctIds& ids,
                                  kernel::Sighting* sightings, const Dropping& dropping) const {
  if (map.view().recency != nullptr) {
    const auto leaving = device().allocate<std::uint64_t>(dropping ? 1 + map.bound() : 0);
    if (dropping) device().zero(leaving.slice(0, 1).bytes());
    kernels_.index_ids({kernel::EvictIds{map.view(), ids, sightings, leaving.data()}});
    if (const std::size_t count = dropping ? device().download(leaving.slice(0, 1))[0] : 0; count > 0)
      dropping(device().download(leaving.slice(1, count)));
    kernels_.index_ids({kernel::UnchainEvicted{map.view()}});
  }
  kernels_.index_ids({kernel::AdmitIds{map.view(), ids, sightings}});
}

void DeviceIndex::expect_absent(const DeviceIdMap& map, std::span<const std::uint64_t> ids) const {
  const auto sorted = Array<std::uint64_t>::copy_of(ids);
  std::ranges::sort(sorted);
  const auto is_present = [](const Entry& entry) { return entry.row != kernel::kNoRow; };
  if (std::ranges::adjacent_find(sorted) != sorted.end() ||
      std::ranges::any_of(find_in(map, ids), is_present))
    throw failure("a table was given one id twice");
}

std::vector<std::uint32_t> DeviceIndex::add(std::span<const std::uint64_t> ids,
                                            std::span<const std::uint32_t> ages, RowChunks& chunks) {
  expect_absent(rows_, ids);
  std::vector<std::uint32_t> rows(ids.size());
  std::iota(rows.begin(), rows.end(), rows_.add(ids, {}, ages));
  chunks.reserve(rows_.bound());
  return rows;
}

void DeviceIndex::add_waiting(const TableRows& waiting) {
  if (!waiting_ || waiting.ids.empty()) return;
  expect_absent(*waiting_, waiting.ids.span());
  waiting_->add(waiting.ids.span(), waiting.counts.span(), waiting.ages.span());
}

std::vector<RowIndex::Move> DeviceIndex::keep_only(const SlotSet& slots) {
  if (waiting_) waiting_->keep_only(slots);
  return rows_.keep_only(slots);
}

}  // namespace lockstep::tables
