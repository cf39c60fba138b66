#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "store/tables/id_groups.h"
#include "store/tables/table_index.h"

namespace lockstep::tables {

class DeviceIdMap;
class DeviceIndex;

// One worker's rows of a table, each followed by its optimizer state, and their index. Both lie on the
// device. Ids are on the host unless they are resident, are distinct within a call, and do not change after
// it. One thread uses it at a time, except that another may find, list, locate and read_at while nothing
// changes.
class EmbeddingTable {
 public:
  using Dropping = TableIndex::Dropping;

  // A moment between two steps.
  struct Mark {
    std::size_t size = 0;
    std::uint32_t clock = 0;
  };

  // With `index_on_host`, only the rows are on the device.
  EmbeddingTable(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
                 kernel::RowInit init, const TableOptions& bounds = {}, bool index_on_host = false);

  std::size_t size() const { return index_->size(); }
  std::size_t width() const { return chunks_.width(); }
  // A row with its state.
  std::size_t stride() const { return chunks_.stride(); }
  const TableIndex& index() const { return *index_; }
  // Only a table that can drop rows keeps their ages.
  bool keeps_ages() const { return bounds_.drops_rows(); }
  bool counts_ids() const { return bounds_.counts_ids(); }

  // An absent id is not added. It reads as zeros if ids are counted, or else as the row that it would start
  // with.
  Array<float> read(const Array<std::uint64_t>& ids) const;
  // One step, whose gradient comes in parts: it drops and adds rows as the bounds say, and then steps those
  // that the gradient has.
  void commit(std::span<const TableRows> gradient, const kernel::UpdateStep& step, const Dropping& dropping);
  void update(const Array<std::uint64_t>& ids, const Array<float>& gradients, const kernel::UpdateStep& step);

  // The same for an index on a GPU, with a row for each of the ids' places.
  Array<float> read(const ResidentIds& ids) const;
  void commit(const ResidentIds& ids, const Array<float>& gradients, const kernel::UpdateStep& step,
              const Dropping& dropping);
  std::vector<const DeviceIdMap*> maps() const;

  Mark mark() const { return {size(), index_->clock()}; }
  // Whether the row was there at the mark. If it keeps ages, also that no step has had it since.
  bool dates_from(const TableIndex::Entry& entry, Mark mark) const;
  // As they were at the mark, for rows that date from it. Empty if it keeps none.
  Array<std::uint32_t> ages(const Array<std::uint64_t>& ids, Mark mark) const;

  // Where each id's row is on the device, or null. The array is on the host.
  Array<float*> locate(std::span<const std::uint64_t> ids) const { return index_->locate(ids, chunks_); }
  // The `width` floats at each address; where that is null, as read() does. If none is, it needs no ids.
  Array<float> read_at(const Array<float*>& addresses, const Array<std::uint64_t>& ids,
                       std::size_t width) const;

  // Rows with their state. The ids are present, and absent, in that order.
  Array<float> read_with_state(const Array<std::uint64_t>& ids) const {
    return read_at(locate(ids.span()), ids, stride());
  }
  void insert_with_state(const Array<std::uint64_t>& ids, const Array<float>& rows,
                         const Array<std::uint32_t>& ages = {});
  // Does nothing unless ids are counted.
  void insert_waiting(const TableRows& waiting) { index_->add_waiting(waiting); }
  // Drops the rows of all other slots, and frees their memory.
  void keep_only(const SlotSet& slots);

 private:
  Device& device() const { return chunks_.kernels().device(); }
  DeviceIndex& device_index() const;
  // These two take addresses on the device.
  Array<float> gather(const Array<float*>& addresses, const kernel::DistinctIds& ids,
                      std::size_t width) const;
  void step_rows(const Array<float*>& addresses, const Array<float>& gradients,
                 const kernel::UpdateStep& step);

  TableOptions bounds_;
  RowChunks chunks_;
  std::unique_ptr<TableIndex> index_;
};

}  // namespace lockstep::tables
