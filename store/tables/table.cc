#include "store/tables/table.h"

#include <algorithm>

#include "devices/thread_pool.h"
#include "store/tables/device_index.h"
#include "store/tables/host_index.h"

namespace lockstep::tables {

EmbeddingTable::EmbeddingTable(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
                               kernel::RowInit init, const TableOptions& bounds, bool index_on_host)
    : bounds_(bounds),
      chunks_(std::move(kernels), width, state_floats, init),
      index_(chunks_.kernels().indexes_ids() && !index_on_host
                 ? std::make_unique<DeviceIndex>(chunks_.kernels(), bounds)
                 : host_index(bounds)) {}

DeviceIndex& EmbeddingTable::device_index() const { return dynamic_cast<DeviceIndex&>(*index_); }

std::vector<const DeviceIdMap*> EmbeddingTable::maps() const { return device_index().maps(); }

Array<float> EmbeddingTable::gather(const Array<float*>& addresses, const kernel::DistinctIds& ids,
                                    std::size_t width) const {
  Array<float> rows = device().allocate<float>(addresses.size() * width);
  chunks_.kernels().run(kernel::ReadRows{addresses.data(), ids.ids,
                                         counts_ids() ? kernel::RowInit{} : chunks_.init(),
                                         packed_matrix(rows.data(), addresses.size(), width), ids.live});
  return rows;
}

Array<float> EmbeddingTable::read(const Array<std::uint64_t>& ids) const {
  const Array<std::uint64_t> uploaded = device().upload(ids);
  return gather(index_->locate_for_step(ids, uploaded.data(), chunks_), {uploaded.data()}, width());
}

Array<float> EmbeddingTable::read(const ResidentIds& ids) const {
  return gather(device_index().addresses_of(ids.view(), chunks_), ids.view(), width());
}

Array<float> EmbeddingTable::read_at(const Array<float*>& addresses, const Array<std::uint64_t>& ids,
                                     std::size_t width) const {
  return gather(device().upload(addresses), {device().upload(ids).data()}, width);
}

bool EmbeddingTable::dates_from(const TableIndex::Entry& entry, Mark mark) const {
  if (!keeps_ages() || entry.row == RowIndex::kAbsent) return entry.row < mark.size;
  const std::uint32_t clock = index_->clock();
  return clock - entry.seen >= clock - mark.clock;
}

Array<std::uint32_t> EmbeddingTable::ages(const Array<std::uint64_t>& ids, Mark mark) const {
  if (!keeps_ages()) return {};
  auto found = Array<std::uint32_t>::allocate(ids.size());
  std::ranges::transform(index_->find(ids.span()), found.begin(), [&](const TableIndex::Entry& entry) {
    return entry.row == RowIndex::kAbsent ? 0 : mark.clock - entry.seen;
  });
  return found;
}

void EmbeddingTable::insert_with_state(const Array<std::uint64_t>& ids, const Array<float>& rows,
                                       const Array<std::uint32_t>& ages) {
  if (ids.empty()) return;
  const Array<float*> places = chunks_.addresses(index_->add(ids.span(), ages.span(), chunks_));
  chunks_.kernels().run(
      kernel::WriteRows{packed_matrix(rows.data(), ids.size(), stride()), device().upload(places).data()});
}

void EmbeddingTable::keep_only(const SlotSet& slots) {
  constexpr std::size_t kMovesPerTask = 2048;
  const std::size_t before = size();
  const std::vector<RowIndex::Move> moves = index_->keep_only(slots);
  if (size() == before) return;
  parallel_blocks(moves.size(), kMovesPerTask, [&](std::size_t begin, std::size_t end) {
    const auto from = Array<float*>::allocate(end - begin);
    const auto to = Array<float*>::allocate(end - begin);
    for (std::size_t i = begin; i < end; ++i) {
      from[i - begin] = chunks_.address(moves[i].from);
      to[i - begin] = chunks_.address(moves[i].to);
    }
    const Array<float> rows = read_at(from, {}, stride());
    chunks_.kernels().run(
        kernel::WriteRows{packed_matrix(rows.data(), to.size(), stride()), device().upload(to).data()});
  });
  chunks_.truncate(size());
}

void EmbeddingTable::step_rows(const Array<float*>& addresses, const Array<float>& gradients,
                               const kernel::UpdateStep& step) {
  chunks_.kernels().run(kernel::Update{step, packed_matrix(gradients.data(), addresses.size(), width()),
                                       addresses.data(), width()});
}

void EmbeddingTable::commit(std::span<const TableRows> gradient, const kernel::UpdateStep& step,
                            const Dropping& dropping) {
  const Array<float*> addresses = index_->admit(gradient, chunks_, dropping);
  std::size_t first = 0;
  for (const TableRows& part : gradient)
    step_rows(addresses.slice(std::exchange(first, first + part.ids.size()), part.ids.size()), part.values,
              step);
}

void EmbeddingTable::commit(const ResidentIds& ids, const Array<float>& gradients,
                            const kernel::UpdateStep& step, const Dropping& dropping) {
  const std::uint32_t* offsets = counts_ids() ? ids.offsets.data() : nullptr;
  step_rows(device_index().step(ids.view(), offsets, nullptr, chunks_, dropping), gradients, step);
}

void EmbeddingTable::update(const Array<std::uint64_t>& ids, const Array<float>& gradients,
                            const kernel::UpdateStep& step) {
  const TableRows gradient{ids, gradients};
  commit({&gradient, 1}, step, {});
}

}  // namespace lockstep::tables
