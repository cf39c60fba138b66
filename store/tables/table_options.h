#pragma once

#include <cstdint>
#include <optional>

namespace lockstep::tables {

enum class TableMemory : std::uint8_t { kDevice, kHost };

// Which ids have a row, and where the rows lie. Counts that are 0 are not set.
struct TableOptions {
  std::uint64_t min_count = 0;
  std::uint64_t expire_after = 0;
  std::uint64_t max_rows = 0;
  std::uint64_t max_counted = 0;
  std::optional<TableMemory> memory;
};

}  // namespace lockstep::tables
