#include "store/snapshot.h"

#include <algorithm>
#include <boost/sort/pdqsort/pdqsort.hpp>

#include "devices/thread_pool.h"

namespace lockstep {
namespace {

// In tasks of bounded length, so that sorting a huge table shows progress.
void sort_ids(std::span<std::uint64_t> ids) {
  constexpr std::size_t kIdsPerTask = std::size_t{1} << 20;
  if (ids.size() <= kIdsPerTask) return boost::sort::pdqsort_branchless(ids.begin(), ids.end());
  const std::size_t half = ids.size() / 2;
  std::ranges::nth_element(ids, ids.begin() + static_cast<std::ptrdiff_t>(half));
  parallel_for(2, [&](std::size_t side) { sort_ids(side == 0 ? ids.first(half) : ids.subspan(half)); });
}

}  // namespace

Snapshot::Snapshot(std::shared_ptr<Shard> shard, const tables::SlotSet& slots)
    : shard_(std::move(shard)),
      live_(shard_->tables_),
      slots_(slots),
      ranges_(tables::dense_ranges(slots, setup().layout.dense_size)),
      planes_(shard_->dense_planes()),
      past_(shard_->past_),
      dense_(shard_->dense_) {
  for (const tables::EmbeddingTable& table : live_) {
    tables_.push_back({table.mark(), shard_->new_table(tables_.size(), {}, true)});
    if (table.counts_ids()) tables_.back().waiting = table.index().list_waiting(slots);
  }
}

std::shared_ptr<Snapshot> Snapshot::take(const std::shared_ptr<Shard>& shard, const tables::SlotSet& slots) {
  require((slots & ~shard->held()).none(), "a shard holds the slots of its snapshot");
  shard->end_snapshot();
  std::shared_ptr<Snapshot> snapshot(new Snapshot(shard, slots));
  shard->snapshot_ = snapshot;
  return snapshot;
}

void Snapshot::cancel() {
  abandon();
  const std::scoped_lock lock(mutex_);
}

std::unique_lock<std::mutex> Snapshot::reading() {
  std::unique_lock lock(mutex_);
  if (abandoned_) throw failure("the shard has moved on");
  return lock;
}

std::unique_lock<std::mutex> Snapshot::before(std::span<const ParameterSlice> gradient) {
  std::unique_lock lock(mutex_);
  if (std::exchange(dense_is_live_, false)) {
    DenseBlocks copied(setup().kernels->device(), planes_);
    for (const tables::DenseRange range : ranges_) copied.add(dense_.copy(range, planes_));
    dense_ = std::move(copied);
  }
  parallel_for(tables_.size(), [&](std::size_t t) {
    for (const ParameterSlice& slice : gradient) set_aside(t, slice.tables[t].ids);
  });
  return lock;
}

void Snapshot::inherit(std::vector<tables::EmbeddingTable> tables) {
  const auto lock = before({});
  inherited_ = std::move(tables);
}

void Snapshot::set_aside(std::size_t table, const Array<std::uint64_t>& ids) {
  FrozenTable& frozen = tables_[table];
  const tables::EmbeddingTable& live = live_[table];
  std::vector<std::uint64_t> unread;
  std::ranges::copy_if(ids, std::back_inserter(unread), [&](std::uint64_t id) {
    return slots_[tables::slot_of(id)] && (!frozen.read_up_to || id > *frozen.read_up_to);
  });
  using Entry = tables::TableIndex::Entry;
  const auto keep_those = [&](const tables::TableIndex& index, const auto& wanted) {
    for (const Entry& entry : index.find(std::exchange(unread, {}))) {
      if (wanted(entry)) unread.push_back(entry.id);
    }
  };
  keep_those(frozen.overwritten.index(),
             [](const Entry& entry) { return entry.row == tables::RowIndex::kAbsent; });
  keep_those(live.index(), [&](const Entry& entry) { return live.dates_from(entry, frozen.mark); });
  const auto first_touched = Array<std::uint64_t>::copy_of(unread);
  frozen.overwritten.insert_with_state(first_touched, live.read_with_state(first_touched));
  std::ranges::copy(live.ages(first_touched, frozen.mark), std::back_inserter(frozen.ages));
}

Array<std::uint64_t> Snapshot::ids(std::size_t table) {
  const auto ids = std::make_shared<std::vector<std::uint64_t>>();
  const FrozenTable& frozen = tables_[table];
  const tables::EmbeddingTable& live = live_[table];
  ids->reserve(frozen.mark.size);
  const auto take_from = [&](const tables::TableIndex& index, const auto& wanted) {
    for (std::size_t part = 0;; ++part) {
      const auto lock = reading();
      if (part >= index.parts()) return;
      for (const tables::TableIndex::Entry& entry : index.list(part, slots_)) {
        if (wanted(entry)) ids->push_back(entry.id);
      }
    }
  };
  take_from(live.index(), [&](const auto& entry) { return live.dates_from(entry, frozen.mark); });
  // A row that was set aside after its part was listed is in both.
  if (live.keeps_ages()) take_from(frozen.overwritten.index(), [](const auto& /*entry*/) { return true; });
  sort_ids(*ids);
  ids->erase(std::ranges::unique(*ids).begin(), ids->end());
  return Array<std::uint64_t>(Bytes(ids, ids->data(), ids->size() * sizeof(std::uint64_t)));
}

Array<std::uint32_t> Snapshot::ages(std::size_t table, const Array<std::uint64_t>& ids) {
  const auto lock = reading();
  const FrozenTable& frozen = tables_[table];
  Array<std::uint32_t> found = live_[table].ages(ids, frozen.mark);
  const std::vector<tables::TableIndex::Entry> older = frozen.overwritten.index().find(ids.span());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (older[i].row != tables::RowIndex::kAbsent) found[i] = frozen.ages[older[i].row];
  }
  return found;
}

Array<float> Snapshot::rows(std::size_t table, const Array<std::uint64_t>& ids) {
  if (ids.empty()) return {};
  auto lock = reading();
  FrozenTable& frozen = tables_[table];
  const tables::EmbeddingTable& live = live_[table];
  const Array<float*> addresses = live.locate(ids.span());
  if (frozen.overwritten.size() > 0) {
    const Array<float*> older = frozen.overwritten.locate(ids.span());
    for (std::size_t i = 0; i < ids.size(); ++i) addresses[i] = older[i] != nullptr ? older[i] : addresses[i];
  }
  const Array<float> values = live.read_at(addresses, ids, live.stride());
  frozen.read_up_to = ids[ids.size() - 1];
  lock.unlock();
  return shard_->table_device().download(values);
}

Array<float> Snapshot::dense(tables::DenseRange range) {
  const auto lock = reading();
  return setup().kernels->device().download(dense_.copy(range, planes_).values);
}

Array<float> Snapshot::dense(tables::DenseRange range, std::size_t plane) {
  Device& device = setup().kernels->device();
  const Array<float> values = device.allocate<float>(range.size);
  const auto lock = reading();
  device.copy(dense_.view(range, plane).bytes(), values.bytes());
  return device.download(values);
}

void Snapshot::done_with_dense() {
  const std::scoped_lock lock(mutex_);
  dense_ = DenseBlocks(setup().kernels->device(), planes_);
  dense_is_live_ = false;
}

std::vector<ParameterSlice> Snapshot::past() const {
  std::vector<ParameterSlice> slices;
  slices.reserve(past_.size());
  for (const Shard::Past& past : past_) slices.push_back(shard_->pack_past(past, slots_));
  return slices;
}

}  // namespace lockstep
