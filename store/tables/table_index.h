#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/parameter_slice.h"
#include "store/tables/row_chunks.h"
#include "store/tables/row_index.h"
#include "store/tables/table_options.h"

namespace lockstep::tables {

// Which id has which row of a table, and which ids are being counted for one. It lies in the host's memory or
// in a GPU's, and both make the same choices. Ids are on the host here, and are distinct within a call.
class TableIndex {
 public:
  // Hears of rows that are about to go, while they can still be read.
  using Dropping = std::function<void(const Array<std::uint64_t>& ids)>;

  struct Entry {
    std::uint64_t id = 0;
    std::uint32_t row = RowIndex::kAbsent;
    std::uint32_t seen = 0;  // The clock at its last step, if rows can be dropped.
  };

  virtual ~TableIndex() = default;

  virtual std::size_t size() const = 0;
  virtual std::size_t size_of(std::size_t slot) const = 0;
  virtual std::size_t waiting_in(std::size_t slot) const = 0;
  // Every row number is below this.
  virtual std::size_t numbers() const = 0;
  // It counts steps if rows can be dropped.
  virtual std::uint32_t clock() const = 0;

  virtual std::vector<Entry> find(std::span<const std::uint64_t> ids) const = 0;
  // Where each id's row is, or null. The array is on the host.
  virtual Array<float*> locate(std::span<const std::uint64_t> ids, const RowChunks& chunks) const = 0;
  // The same on the device, for a step's ids. `uploaded` is their copy there.
  virtual Array<float*> locate_for_step(const Array<std::uint64_t>& ids, const std::uint64_t* uploaded,
                                        const RowChunks& chunks) const = 0;
  // Entries are listed a part at a time, so that steps may go on between. None moves to another part.
  virtual std::size_t parts() const = 0;
  virtual std::vector<Entry> list(std::size_t part, const SlotSet& slots) const = 0;
  // The ids that are being counted, with counts and ages.
  virtual TableRows list_waiting(const SlotSet& slots) const = 0;

  // One step: it drops and adds rows as the bounds say. Returns, on the device, the address of the row of
  // each of the parts' ids, or null if it gets none.
  virtual Array<float*> admit(std::span<const TableRows> gradient, RowChunks& chunks,
                              const Dropping& dropping) = 0;

  // Between steps. Returns the absent ids' new row numbers.
  virtual std::vector<std::uint32_t> add(std::span<const std::uint64_t> ids,
                                         std::span<const std::uint32_t> ages, RowChunks& chunks) = 0;
  virtual void add_waiting(const TableRows& waiting) = 0;
  // As RowIndex::keep_only().
  virtual std::vector<RowIndex::Move> keep_only(const SlotSet& slots) = 0;
};

}  // namespace lockstep::tables
