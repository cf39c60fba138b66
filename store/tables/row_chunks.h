#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/kernels/index_kernels.h"
#include "ops/kernels/kernels.h"

namespace lockstep::tables {

// A table's rows by number, each followed by its optimizer state. They lie on the device, in chunks that
// never move. Arrays of addresses are on the host.
class RowChunks {
 public:
  RowChunks(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
            kernel::RowInit init);

  Kernels& kernels() const { return *kernels_; }
  std::size_t width() const { return width_; }
  std::size_t stride() const { return places_.stride; }
  kernel::RowInit init() const { return init_; }

  float* address(std::uint32_t row) const { return places_.address(row); }
  Array<float*> addresses(std::span<const std::uint32_t> rows) const;
  // For kernels, until the next reserve().
  kernel::RowPlaces on_device() const;

  bool has_room_for(std::size_t count) const {
    return count == 0 || places_.chunk_of(count - 1) < chunks_.size();
  }
  // Makes room for the numbers below `count`. It starts as zeros.
  void reserve(std::size_t count);
  // Frees or clears the room from this number on.
  void truncate(std::size_t count);
  // Writes the first `floats` of new rows: their first values, and then zeros.
  void initialise(const Array<std::uint64_t>& ids, const Array<float*>& addresses, std::size_t floats) const;

 private:
  void note_chunks();

  std::shared_ptr<Kernels> kernels_;
  std::size_t width_;
  kernel::RowInit init_;
  kernel::RowPlaces places_;
  std::vector<Array<float>> chunks_;
  std::vector<float*> starts_;
  mutable Array<float*> starts_on_device_;
};

}  // namespace lockstep::tables
