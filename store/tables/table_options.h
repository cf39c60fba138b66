#pragma once

#include <cstdint>
#include <optional>

namespace lockstep::tables {

enum class TableMemory : std::uint8_t { kDevice, kHost };

// Which ids have a row, and where the rows lie. Counts that are 0 are not set.
struct TableOptions {
  static constexpr std::uint64_t kUsualCounted = std::uint64_t{1} << 22;

  std::uint64_t min_count = 0;
  std::uint64_t expire_after = 0;
  std::uint64_t max_rows = 0;
  std::uint64_t max_counted = 0;
  std::optional<TableMemory> memory;

  bool drops_rows() const { return expire_after > 0 || max_rows > 0; }
  bool counts_ids() const { return min_count > 1; }
  std::uint64_t most_counted() const { return max_counted > 0 ? max_counted : kUsualCounted; }
};

}  // namespace lockstep::tables
