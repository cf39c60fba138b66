#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <span>
#include <vector>

#include "base/storage/files.h"
#include "store/model_file/row_type.h"

namespace lockstep::model_file {

// A set of ids that may seem to hold a few more than it does.
class IdFilter {
 public:
  void add(std::uint64_t id) { bits_[id % bits_.size()] = true; }
  bool may_hold(std::uint64_t id) const { return bits_[id % bits_.size()]; }

 private:
  std::bitset<8192> bits_;
};

// A table that stays in its mapped files, so that one larger than memory can be used. Copies share all of it.
class StoredTable {
 public:
  struct Part {
    Array<std::uint64_t> ids;  // Ascending. It keeps the mapping of the rows too.
    PackedRows rows;           // Each may go on with its optimizer state.
  };
  // A model's files have runs of the ids, in order. A checkpoint's have whole slots.
  enum class Cut : std::uint8_t { kById, kBySlot };

  // Throws what `unsorted` returns for the number of a part whose ids do not ascend.
  StoredTable(storage::Files& files, std::size_t width, std::vector<Part> parts = {}, Cut cut = Cut::kById,
              const std::function<Error(std::size_t)>& unsorted = {});

  // This table with the rows of `changed` put in, and without `removed`, which ascend. The changes are
  // copied, so the time and the memory that it takes grow with them, and not with the table.
  StoredTable with(const StoredTable& changed, std::span<const std::uint64_t> removed) const;

  std::size_t width() const { return width_; }
  std::size_t size() const { return size_; }

  bool contains(std::uint64_t id) const { return find(id).run != nullptr; }
  // Writes a row for each id, and zeros for one that has none, which it adds to `missing`.
  void read(std::span<const std::uint64_t> ids, float* rows, IdFilter* missing = nullptr) const;

  // How many rows are worth reading at a time.
  std::size_t rows_at_once() const;
  // Calls visit(ids, rows) for all of the table, in ascending order of id and in flat memory.
  void each_piece(const std::function<void(std::span<const std::uint64_t>, std::span<float>)>& visit) const;

  class Reader;

 private:
  class Run;
  struct Place {
    const Run* run = nullptr;  // Null if there is no row.
    std::size_t row = 0;
  };

  const Run* part_for(std::uint64_t id) const;
  Place find(std::uint64_t id) const;
  static std::shared_ptr<const Run> merged(const Run& older, const Run& newer, std::size_t width);

  storage::Files* files_;
  std::size_t width_;
  std::size_t size_ = 0;
  std::vector<std::shared_ptr<const Run>> parts_;  // None is empty.
  std::vector<std::uint16_t> part_of_slot_;        // Empty if they are cut by id.
  // The newest first. Each hides the rows of those after it.
  std::vector<std::shared_ptr<const Run>> changes_;
};

// One pass over a table, in ascending order of id and in flat memory.
class StoredTable::Reader {
 public:
  explicit Reader(const StoredTable& table);
  // Takes the next ids and, unless `rows` is null, their weights.
  void read(std::span<std::uint64_t> ids, float* rows);

 private:
  using Head = std::pair<std::uint64_t, std::size_t>;  // A run's next id.

  const StoredTable& table_;
  std::vector<const Run*> runs_;  // The changes, and then the parts.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
  std::vector<std::size_t> taken_;
  std::optional<std::uint64_t> last_;
};

}  // namespace lockstep::model_file
