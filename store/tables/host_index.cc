#include "store/tables/host_index.h"

#include <algorithm>
#include <array>
#include <optional>

#include "devices/thread_pool.h"
#include "store/tables/admission_counter.h"

namespace lockstep::tables {
namespace {

class HostIndex final : public TableIndex {
 public:
  explicit HostIndex(const TableOptions& bounds) {
    if (bounds.drops_rows()) lru_.emplace(bounds.expire_after, bounds.max_rows);
    if (bounds.counts_ids()) waiting_.emplace(bounds);
  }

  std::size_t size() const override { return index_.size(); }
  std::size_t size_of(std::size_t slot) const override { return index_.size_of(slot); }
  std::size_t waiting_in(std::size_t slot) const override { return waiting_ ? waiting_->size_of(slot) : 0; }
  std::size_t numbers() const override { return index_.numbers(); }
  std::uint32_t clock() const override { return lru_ ? lru_->clock() : 0; }

  std::vector<Entry> find(std::span<const std::uint64_t> ids) const override {
    std::vector<std::uint32_t> rows(ids.size());
    index_.find(ids, rows.data());
    std::vector<Entry> entries(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) entries[i] = entry_of(ids[i], rows[i]);
    return entries;
  }

  Array<float*> locate(std::span<const std::uint64_t> ids, const RowChunks& chunks) const override {
    constexpr std::size_t kIdsPerTask = 2048;
    auto addresses = Array<float*>::allocate(ids.size());
    parallel_blocks(ids.size(), kIdsPerTask, [&](std::size_t begin, std::size_t end) {
      std::array<std::uint32_t, kIdsPerTask> rows;
      index_.find(ids.subspan(begin, end - begin), rows.data());
      for (std::size_t i = begin; i < end; ++i) addresses[i] = chunks.address(rows[i - begin]);
    });
    return addresses;
  }

  Array<float*> locate_for_step(const Array<std::uint64_t>& ids, const std::uint64_t* /*uploaded*/,
                                const RowChunks& chunks) const override {
    last_read_ = {ids, locate(ids.span(), chunks)};
    return chunks.kernels().device().upload(last_read_.addresses);
  }

  std::size_t parts() const override { return kSlots; }
  std::vector<Entry> list(std::size_t part, const SlotSet& slots) const override {
    std::vector<Entry> entries;
    if (slots[part])
      index_.visit(part, [&](std::uint64_t id, std::uint32_t row) { entries.push_back(entry_of(id, row)); });
    return entries;
  }
  TableRows list_waiting(const SlotSet& slots) const override {
    return waiting_ ? waiting_->list(slots) : TableRows();
  }

  Array<float*> admit(std::span<const TableRows> gradient, RowChunks& chunks,
                      const Dropping& dropping) override {
    Device& device = chunks.kernels().device();
    if (lru_ || waiting_) return device.upload(admit_some(gradient, chunks, dropping));
    if (gradient.size() == 1) return device.upload(admit_all(gradient[0].ids, chunks));
    std::vector<float*> all;
    for (const TableRows& part : gradient)
      std::ranges::copy(admit_all(part.ids, chunks), std::back_inserter(all));
    return device.upload(Array<float*>::copy_of(all));
  }

  std::vector<std::uint32_t> add(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> ages,
                                 RowChunks& chunks) override {
    last_read_ = {};
    std::vector<std::uint32_t> rows = index_.add(ids);
    if (lru_) lru_->take_up(ids, rows, ages);
    chunks.reserve(numbers());
    return rows;
  }
  void add_waiting(const TableRows& waiting) override {
    if (waiting_) waiting_->take_up(waiting);
  }

  std::vector<RowIndex::Move> keep_only(const SlotSet& slots) override {
    if (waiting_) waiting_->keep_only(slots);
    const std::size_t before = size();
    std::vector<RowIndex::Move> moves = index_.keep_only(slots);
    last_read_ = {};
    if (lru_ && size() < before) lru_->keep_only(slots, moves, size());
    return moves;
  }

 private:
  Entry entry_of(std::uint64_t id, std::uint32_t row) const {
    return {id, row, lru_ && row != RowIndex::kAbsent ? lru_->last_seen(row) : 0};
  }

  // A new row's state starts as the zeros that it finds.
  Array<float*> admit_all(const Array<std::uint64_t>& ids, RowChunks& chunks) {
    const Located known = std::exchange(last_read_, {});
    const bool same_ids = known.ids.data() == ids.data() && known.ids.size() == ids.size();
    Array<float*> addresses = same_ids ? known.addresses : locate(ids.span(), chunks);
    const auto room = Array<std::uint64_t>::allocate(ids.size());
    std::size_t absent = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      room[absent] = ids[i];
      absent += addresses[i] == nullptr ? 1 : 0;
    }
    if (absent == 0) return addresses;
    const Array<std::uint64_t> new_ids = room.slice(0, absent);
    const Array<float*> places = chunks.addresses(add(new_ids.span(), {}, chunks));
    chunks.initialise(new_ids, places, chunks.width());
    float* const* next = places.data();
    for (float*& row : addresses) {
      if (row == nullptr) row = *next++;
    }
    return addresses;
  }

  Array<float*> admit_some(std::span<const TableRows> gradient, RowChunks& chunks, const Dropping& dropping) {
    std::vector<SeenId> seen_ids = ids_seen_in(gradient, &index_);
    if (waiting_) waiting_->begin_step(seen_ids);
    if (lru_) {
      const Array<std::uint64_t> leaving = lru_->begin_step(index_, seen_ids);
      if (dropping && !leaving.empty()) dropping(leaving);
      index_.erase(leaving.span());
    }
    const NewRows new_rows = number_new_rows(index_, seen_ids);
    chunks.reserve(numbers());
    // A place may have been another id's, whose state must go.
    chunks.initialise(new_rows.ids, chunks.addresses(new_rows.rows), chunks.stride());
    if (lru_) lru_->end_step(seen_ids);
    if (waiting_) waiting_->end_step(seen_ids);
    auto addresses = Array<float*>::allocate(seen_ids.size());
    for (const SeenId& each : seen_ids) addresses[each.place] = chunks.address(each.row);
    return addresses;
  }

  RowIndex index_;
  std::optional<LruOrder> lru_;
  std::optional<AdmissionCounter> waiting_;

  // A sole worker updates the very array of ids that it last read, which spares looking them up again.
  struct Located {
    Array<std::uint64_t> ids;
    Array<float*> addresses;
  };
  mutable Located last_read_;
};

}  // namespace

std::unique_ptr<TableIndex> host_index(const TableOptions& bounds) {
  return std::make_unique<HostIndex>(bounds);
}

}  // namespace lockstep::tables
