#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/kernels/kernels.h"
#include "store/tables/admission_counter.h"

namespace lockstep::tables {

// One worker's rows of a table, each followed by its optimizer state. They lie on the device, in chunks that
// never move. Ids are on the host, are distinct within a call, and do not change after it.
// One thread uses it at a time, except that another may locate() and read_at() while nothing changes.
class EmbeddingTable {
 public:
  // Hears of rows that are about to go, while they can still be read.
  using Dropping = std::function<void(const Array<std::uint64_t>& ids)>;

  // A moment between two steps.
  struct Mark {
    std::size_t size = 0;
    std::uint32_t clock = 0;
  };

  EmbeddingTable(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
                 kernel::RowInit init, const TableOptions& bounds = {});

  std::size_t size() const { return index_.size(); }
  std::size_t width() const { return width_; }
  // A row with its state.
  std::size_t stride() const { return stride_; }
  const RowIndex& index() const { return index_; }
  // Only a table that can drop rows keeps their ages.
  bool keeps_ages() const { return lru_.has_value(); }
  // Null unless ids are counted before they get a row.
  const AdmissionCounter* waiting() const { return waiting_ ? &*waiting_ : nullptr; }

  // An absent id is not added. It reads as zeros if ids are counted, or else as the row that it would start
  // with.
  Array<float> read(const Array<std::uint64_t>& ids) const;
  // One step, whose gradient comes in parts: it drops and adds rows as the bounds say, and then steps those
  // that the gradient has.
  void commit(std::span<const TableRows> gradient, const kernel::UpdateStep& step, const Dropping& dropping);
  void update(const Array<std::uint64_t>& ids, const Array<float>& gradients, const kernel::UpdateStep& step);

  Mark mark() const { return {size(), lru_ ? lru_->clock() : 0}; }
  // Whether the row was there at the mark. If it keeps ages, also that no step has had it since.
  bool dates_from(std::uint32_t row, Mark mark) const;
  // As they were at the mark, for rows that date from it. Empty if it keeps none.
  Array<std::uint32_t> ages(const Array<std::uint64_t>& ids, Mark mark) const;

  // Where each id's row is on the device, or null. The array is on the host.
  Array<float*> locate(std::span<const std::uint64_t> ids) const;
  // The `width` floats at each address; where that is null, as read() does. If none is, it needs no ids.
  Array<float> read_at(const Array<float*>& addresses, const Array<std::uint64_t>& ids,
                       std::size_t width) const;

  // Rows with their state. The ids are present, and absent, in that order.
  Array<float> read_with_state(const Array<std::uint64_t>& ids) const {
    return read_at(locate(ids.span()), ids, stride_);
  }
  void insert_with_state(const Array<std::uint64_t>& ids, const Array<float>& rows,
                         const Array<std::uint32_t>& ages = {});
  // Does nothing unless ids are counted.
  void insert_waiting(const TableRows& waiting);
  // Drops the rows of all other slots, and frees their memory.
  void keep_only(const SlotSet& slots);

 private:
  std::size_t chunk_of(std::size_t row) const { return (row + skipped_rows_) >> chunk_bits_; }
  std::size_t place_in_chunk(std::size_t row) const {
    return chunk_of(row) == 0 ? row : (row + skipped_rows_) & ((std::size_t{1} << chunk_bits_) - 1);
  }
  float* address(std::size_t row) const {
    return chunks_[chunk_of(row)].data() + place_in_chunk(row) * stride_;
  }

  // Where these rows lie, once there is memory for them.
  Array<float*> make_places(std::span<const std::uint32_t> rows);
  // Writes the first `width` floats of new rows: their first values, and then zeros.
  void initialise(const Array<std::uint64_t>& ids, const Array<float*>& addresses, std::size_t width);
  // These two give each of the gradient's ids the address of its row, or null if it gets none.
  Array<float*> admit_all(const Array<std::uint64_t>& ids);
  Array<float*> admit_some(std::span<const TableRows> gradient, const Dropping& dropping);
  std::vector<SeenId> ids_seen_in(std::span<const TableRows> gradient) const;
  void step_rows(const Array<float*>& addresses, const Array<float>& gradients,
                 const kernel::UpdateStep& step);

  std::shared_ptr<Kernels> kernels_;
  std::size_t width_;
  std::size_t stride_;
  kernel::RowInit init_;
  unsigned chunk_bits_;
  std::size_t skipped_rows_;  // That the first chunk lacks, so that a small table takes little memory.
  RowIndex index_;
  std::optional<LruOrder> lru_;
  std::optional<AdmissionCounter> waiting_;
  std::vector<Array<float>> chunks_;

  // A sole worker updates the very array of ids that it last read, which spares looking them up again.
  struct Located {
    Array<std::uint64_t> ids;
    Array<float*> addresses;
  };
  mutable Located last_read_;
};

}  // namespace lockstep::tables
