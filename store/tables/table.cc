#include "store/tables/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "devices/thread_pool.h"

namespace lockstep::tables {
namespace {

constexpr std::size_t kChunkFloats = std::size_t{1} << 19;  // At least a huge page.
constexpr std::size_t kFirstChunkFloats = std::size_t{1} << 12;
constexpr std::size_t kIdsPerTask = 2048;

}  // namespace

EmbeddingTable::EmbeddingTable(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
                               kernel::RowInit init, const TableOptions& bounds)
    : kernels_(std::move(kernels)),
      width_(width),
      stride_(width + state_floats),
      init_(init),
      chunk_bits_(std::countr_zero(std::bit_ceil(ceil_div(kChunkFloats, stride_)))),
      skipped_rows_((std::size_t{1} << chunk_bits_) - ceil_div(kFirstChunkFloats, stride_)) {
  if (bounds.expire_after > 0 || bounds.max_rows > 0) lru_.emplace(bounds.expire_after, bounds.max_rows);
  if (bounds.min_count > 1) waiting_.emplace(bounds);
}

Array<float*> EmbeddingTable::locate(std::span<const std::uint64_t> ids) const {
  auto addresses = Array<float*>::allocate(ids.size());
  parallel_blocks(ids.size(), kIdsPerTask, [&](std::size_t begin, std::size_t end) {
    std::array<std::uint32_t, kIdsPerTask> rows;
    index_.find(ids.subspan(begin, end - begin), rows.data());
    for (std::size_t i = begin; i < end; ++i) {
      addresses[i] = rows[i - begin] == RowIndex::kAbsent ? nullptr : address(rows[i - begin]);
    }
  });
  return addresses;
}

Array<float> EmbeddingTable::read(const Array<std::uint64_t>& ids) const {
  last_read_ = {ids, locate(ids.span())};
  return read_at(last_read_.addresses, ids, width_);
}

Array<float> EmbeddingTable::read_at(const Array<float*>& addresses, const Array<std::uint64_t>& ids,
                                     std::size_t width) const {
  Device& device = kernels_->device();
  Array<float> rows = device.allocate<float>(addresses.size() * width);
  const kernel::RowInit absent = waiting_ ? kernel::RowInit{} : init_;
  kernels_->run(kernel::ReadRows{device.upload(addresses).data(), device.upload(ids).data(), absent,
                                 packed_matrix(rows.data(), addresses.size(), width)});
  return rows;
}

bool EmbeddingTable::dates_from(std::uint32_t row, Mark mark) const {
  if (!lru_ || row == RowIndex::kAbsent) return row < mark.size;
  return lru_->clock() - lru_->last_seen(row) >= lru_->clock() - mark.clock;
}

Array<std::uint32_t> EmbeddingTable::ages(const Array<std::uint64_t>& ids, Mark mark) const {
  if (!lru_) return {};
  auto found = Array<std::uint32_t>::allocate(ids.size());
  index_.find(ids.span(), found.data());
  for (std::uint32_t& each : found) each = each == RowIndex::kAbsent ? 0 : mark.clock - lru_->last_seen(each);
  return found;
}

Array<float*> EmbeddingTable::make_places(std::span<const std::uint32_t> rows) {
  last_read_ = {};
  while (!rows.empty() && chunks_.size() <= chunk_of(index_.numbers() - 1)) {
    const std::size_t chunk_rows = (std::size_t{1} << chunk_bits_) - (chunks_.empty() ? skipped_rows_ : 0);
    chunks_.push_back(kernels_->device().zeros<float>(chunk_rows * stride_));
  }
  auto addresses = Array<float*>::allocate(rows.size());
  std::ranges::transform(rows, addresses.begin(), [&](std::uint32_t row) { return address(row); });
  return addresses;
}

void EmbeddingTable::initialise(const Array<std::uint64_t>& ids, const Array<float*>& addresses,
                                std::size_t width) {
  if (ids.empty()) return;
  Device& device = kernels_->device();
  const Array<float> floats = device.allocate<float>(ids.size() * width);
  if (width > width_) device.zero(floats.bytes());
  const Matrix rows = packed_matrix(floats.data(), ids.size(), width);
  kernels_->run(kernel::ReadRows{device.zeros<float*>(ids.size()).data(), device.upload(ids).data(), init_,
                                 rows.columns(0, width_)});
  kernels_->run(kernel::WriteRows{rows, device.upload(addresses).data()});
}

void EmbeddingTable::insert_with_state(const Array<std::uint64_t>& ids, const Array<float>& rows,
                                       const Array<std::uint32_t>& ages) {
  if (ids.empty()) return;
  const std::vector<std::uint32_t> numbers = index_.add(ids.span());
  if (lru_) lru_->take_up(ids.span(), numbers, ages.span());
  kernels_->run(kernel::WriteRows{packed_matrix(rows.data(), ids.size(), stride_),
                                  kernels_->device().upload(make_places(numbers)).data()});
}

void EmbeddingTable::insert_waiting(const TableRows& waiting) {
  if (waiting_) waiting_->take_up(waiting);
}

void EmbeddingTable::keep_only(const SlotSet& slots) {
  Device& device = kernels_->device();
  if (waiting_) waiting_->keep_only(slots);
  const std::size_t before = size();
  const std::vector<RowIndex::Move> moves = index_.keep_only(slots);
  if (size() == before) return;
  last_read_ = {};
  if (lru_) lru_->keep_only(slots, moves, size());
  parallel_blocks(moves.size(), kIdsPerTask, [&](std::size_t begin, std::size_t end) {
    const auto from = Array<float*>::allocate(end - begin);
    const auto to = Array<float*>::allocate(end - begin);
    for (std::size_t i = begin; i < end; ++i) {
      from[i - begin] = address(moves[i].from);
      to[i - begin] = address(moves[i].to);
    }
    const Array<float> rows = read_at(from, {}, stride_);
    kernels_->run(
        kernel::WriteRows{packed_matrix(rows.data(), to.size(), stride_), device.upload(to).data()});
  });
  // A new row's state starts as the zeros that it finds.
  chunks_.resize(std::min(chunks_.size(), chunk_of(size()) + 1));
  const std::size_t used = place_in_chunk(size()) * stride_;
  device.zero(chunks_.back().slice(used, chunks_.back().size() - used).bytes());
}

Array<float*> EmbeddingTable::admit_all(const Array<std::uint64_t>& ids) {
  const Located known = std::exchange(last_read_, {});
  const bool same_ids = known.ids.data() == ids.data() && known.ids.size() == ids.size();
  Array<float*> addresses = same_ids ? known.addresses : locate(ids.span());
  const auto room = Array<std::uint64_t>::allocate(ids.size());
  std::size_t absent = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    room[absent] = ids[i];
    absent += addresses[i] == nullptr ? 1 : 0;
  }
  if (absent == 0) return addresses;
  const Array<std::uint64_t> new_ids = room.slice(0, absent);
  const Array<float*> places = make_places(index_.add(new_ids.span()));
  initialise(new_ids, places, width_);
  float* const* next = places.data();
  for (float*& row : addresses) {
    if (row == nullptr) row = *next++;
  }
  return addresses;
}

std::vector<SeenId> EmbeddingTable::ids_seen_in(std::span<const TableRows> gradient) const {
  std::vector<std::size_t> starts(kSlots + 1);
  for (const TableRows& part : gradient) {
    for (const std::uint64_t id : part.ids) ++starts[slot_of(id) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<SeenId> seen_ids(starts.back());
  std::uint32_t place = 0;
  for (const TableRows& part : gradient) {
    const auto rows = Array<std::uint32_t>::allocate(part.ids.size());
    index_.find(part.ids.span(), rows.data());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::uint64_t key = scatter(part.ids[i]);
      seen_ids[starts[slot_of_scattered(key)]++] = {
          key, part.ids[i], part.counts.empty() ? 1 : part.counts[i], place++, rows[i]};
    }
  }
  // Each start has become its slot's end.
  std::size_t begin = 0;
  for (const std::size_t end : starts) {
    std::ranges::sort(std::span(seen_ids).subspan(begin, end - begin), {}, &SeenId::key);
    begin = end;
  }
  if (std::ranges::adjacent_find(seen_ids, {}, &SeenId::key) != seen_ids.end())
    throw failure("a table was given one id twice");
  return seen_ids;
}

Array<float*> EmbeddingTable::admit_some(std::span<const TableRows> gradient, const Dropping& dropping) {
  std::vector<SeenId> seen_ids = ids_seen_in(gradient);
  if (waiting_) waiting_->begin_step(seen_ids);
  if (lru_) {
    const Array<std::uint64_t> leaving = lru_->begin_step(index_, seen_ids);
    if (dropping && !leaving.empty()) dropping(leaving);
    index_.erase(leaving.span());
  }
  // A place may have been another id's, whose state must go.
  const NewRows new_rows = number_new_rows(index_, seen_ids);
  initialise(new_rows.ids, make_places(new_rows.rows), stride_);
  if (lru_) lru_->end_step(seen_ids);
  if (waiting_) waiting_->end_step(seen_ids);
  auto addresses = Array<float*>::allocate(seen_ids.size());
  for (const SeenId& each : seen_ids) addresses[each.place] = each.refused ? nullptr : address(each.row);
  return addresses;
}

void EmbeddingTable::step_rows(const Array<float*>& addresses, const Array<float>& gradients,
                               const kernel::UpdateStep& step) {
  kernels_->run(kernel::Update{step, packed_matrix(gradients.data(), addresses.size(), width_),
                               kernels_->device().upload(addresses).data(), width_});
}

void EmbeddingTable::commit(std::span<const TableRows> gradient, const kernel::UpdateStep& step,
                            const Dropping& dropping) {
  if (!lru_ && !waiting_) {
    for (const TableRows& part : gradient) step_rows(admit_all(part.ids), part.values, step);
    return;
  }
  const Array<float*> addresses = admit_some(gradient, dropping);
  std::size_t first = 0;
  for (const TableRows& part : gradient) {
    const Array<float*> rows =
        addresses.slice(std::exchange(first, first + part.ids.size()), part.ids.size());
    const auto sources = Array<float*>::allocate(rows.size());
    std::size_t kept = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      sources[kept] = part.values.data() + i * width_;
      rows[kept] = rows[i];
      kept += rows[i] != nullptr ? 1 : 0;
    }
    step_rows(rows.slice(0, kept),
              kept == rows.size() ? part.values : read_at(sources.slice(0, kept), {}, width_), step);
  }
}

void EmbeddingTable::update(const Array<std::uint64_t>& ids, const Array<float>& gradients,
                            const kernel::UpdateStep& step) {
  const TableRows gradient{ids, gradients};
  commit({&gradient, 1}, step, {});
}

}  // namespace lockstep::tables
