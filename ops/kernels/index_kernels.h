#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

#include "base/scatter.h"
#include "ops/kernels/id_kernels.h"
#include "ops/kernels/owner_kernels.h"

// The arguments of the kernels that keep a table's index on a GPU. Pointers are the device's. Which number a
// row gets may differ from run to run, and no result depends on it.
namespace lockstep::kernel {

inline constexpr std::uint32_t kNoRow = UINT32_MAX;

// Where a table's rows lie: in chunks of 2^chunk_bits rows, of which the first lacks `skipped_rows`.
struct RowPlaces {
  float* const* chunks = nullptr;
  unsigned chunk_bits = 0;
  std::size_t skipped_rows = 0;
  std::size_t stride = 0;

  LOCKSTEP_HOST_DEVICE std::size_t chunk_of(std::size_t row) const {
    return (row + skipped_rows) >> chunk_bits;
  }
  // In floats.
  LOCKSTEP_HOST_DEVICE std::size_t place_in_chunk(std::size_t row) const {
    return stride * (chunk_of(row) == 0 ? row : (row + skipped_rows) & ((std::size_t{1} << chunk_bits) - 1));
  }
  LOCKSTEP_HOST_DEVICE float* address(std::size_t row) const {
    return row == kNoRow ? nullptr : chunks[chunk_of(row)] + place_in_chunk(row);
  }
};

// A hash table with chains, from ids to row numbers. It keeps the rules of tables::LruOrder.
struct IdIndex {
  struct Entry {
    std::uint64_t id = 0;
    std::uint32_t next = kNoRow;  // In its bucket.
    std::uint32_t count = 0;      // How often a waiting id was seen. It is 0 only if the number is free.
  };
  struct Recency {
    std::uint32_t seen = 0;
    std::uint32_t older = kNoRow;
    std::uint32_t newer = kNoRow;  // Or the slot's next free number.
  };
  struct Slot {
    std::uint32_t size = 0;
    std::uint32_t oldest = kNoRow;
    std::uint32_t newest = kNoRow;
    std::uint32_t free = kNoRow;
    std::uint32_t evicted = 0;  // So many of its first free numbers are still in their buckets.
  };

  std::uint32_t* buckets = nullptr;  // Null for no index.
  std::uint64_t bucket_mask = 0;
  Entry* entries = nullptr;    // By row number.
  Recency* recency = nullptr;  // Likewise, or null if no id ever leaves.
  Slot* slots = nullptr;
  std::uint32_t* numbers = nullptr;  // How many have been given out.
  std::uint32_t clock = 0;
  std::uint32_t life = 0;
  std::uint64_t most = 0;

  LOCKSTEP_HOST_DEVICE std::uint32_t& bucket(std::uint64_t id) const {
    return buckets[scatter(id) & bucket_mask];
  }
  LOCKSTEP_HOST_DEVICE std::uint32_t find(std::uint64_t id) const {
    std::uint32_t row = bucket(id);
    while (row != kNoRow && entries[row].id != id) row = entries[row].next;
    return row;
  }
};

// Distinct ids. For an index with recency, they ascend by scatter(id).
struct DistinctIds {
  const std::uint64_t* ids = nullptr;
  std::size_t room = 0;
  const std::uint64_t* live = nullptr;  // If set, only so many count.

  LOCKSTEP_HOST_DEVICE std::size_t size() const { return live != nullptr ? *live : room; }
};

// What a step knows of one of its ids, in one index.
struct Sighting {
  std::uint32_t row = kNoRow;
  std::uint32_t count = 1;
  bool refused = false;  // It gets no row in this step, and loses any that it has.
  bool is_new = false;
};

// Each result may be null.
struct FindRows {
  IdIndex index;
  DistinctIds ids;
  std::uint32_t* rows = nullptr;
  std::uint32_t* seen = nullptr;
  RowPlaces places;
  float** addresses = nullptr;
};

// Puts the entries with these numbers, if they are in use, into their buckets.
struct ChainEntries {
  IdIndex index;
  std::size_t first = 0;
  std::size_t count = 0;
};

// A step's kernels follow, in their order. The first refuses the ids that are still too rare for a row.
struct SightIds {
  IdIndex index;
  IdIndex waiting;
  DistinctIds ids;
  const std::uint32_t* offsets = nullptr;  // Their differences are the ids' counts. Null for ones.
  std::uint64_t min_count = 0;
  Sighting* sightings = nullptr;
  Sighting* waiting_sightings = nullptr;  // Null without `waiting`.
};

// Refuses the ids that have no room, and frees the numbers of those that leave. They can still be found.
struct EvictIds {
  IdIndex index;
  DistinctIds ids;
  Sighting* sightings = nullptr;
  std::uint64_t* leaving = nullptr;  // If set: a count, which starts as 0, and then the ids, in any order.
};

// Takes the evicted ids out of their buckets.
struct UnchainEvicted {
  IdIndex index;
};

// Gives a number to each id that has none and is not refused.
struct AdmitIds {
  IdIndex index;
  DistinctIds ids;
  Sighting* sightings = nullptr;
};

// Writes the new rows' first values and state, and every id's address or null. The ids that were refused are
// those that the waiting list is then to admit.
struct PlaceRows {
  DistinctIds ids;
  const Sighting* sightings = nullptr;
  Sighting* waiting_sightings = nullptr;
  RowPlaces places;
  RowInit init;
  std::size_t width = 0;
  float** addresses = nullptr;
  const std::uint32_t* order = nullptr;  // Where each id's address goes, or null for its own place.
};

struct IndexTask {
  std::variant<FindRows, ChainEntries, SightIds, EvictIds, UnchainEvicted, AdmitIds, PlaceRows> args;
};

}  // namespace lockstep::kernel
