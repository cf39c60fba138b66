#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

#include "base/storage/files.h"
#include "ops/kernels/matrix.h"

namespace lockstep::model_file {

// A table that stays in its mapped files, so that one larger than memory can be used.
class StoredTable {
 public:
  struct Part {
    Array<std::uint64_t> ids;  // Ascending. It keeps the mapping of the rows too.
    ConstMatrix rows;          // Each may go on with its optimizer state.
  };
  // A model's files have runs of the ids, in order. A checkpoint's have whole slots.
  enum class Cut : std::uint8_t { kById, kBySlot };

  // Throws what `unsorted` returns for the number of a part whose ids do not ascend.
  StoredTable(storage::Files& files, std::size_t width, std::vector<Part> parts, Cut cut,
              const std::function<Error(std::size_t)>& unsorted);

  std::size_t width() const { return width_; }
  std::size_t size() const { return size_; }
  // Null for an id that has no row.
  const float* find(std::uint64_t id) const;

  // One pass over the table, in ascending order of id and in flat memory.
  class Reader {
   public:
    explicit Reader(const StoredTable& table);

    // Takes the next ids and, unless `rows` is null, their weights.
    void read(std::span<std::uint64_t> ids, float* rows);

   private:
    using Head = std::pair<std::uint64_t, std::size_t>;  // A part's next id.

    const StoredTable& table_;
    std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
    std::vector<std::size_t> taken_;
  };

  // How many rows are worth reading at a time.
  std::size_t rows_at_once() const;

 private:
  void page_out(const Part& part, std::size_t first, std::size_t end) const;

  storage::Files* files_;
  std::size_t width_;
  std::size_t size_ = 0;
  std::vector<Part> parts_;                  // None is empty.
  std::vector<std::uint16_t> part_of_slot_;  // Empty if they are cut by id.
};

}  // namespace lockstep::model_file
