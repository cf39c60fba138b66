#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/kernels/index_kernels.h"
#include "ops/kernels/kernels.h"
#include "store/tables/row_index.h"

namespace lockstep::tables {

// The memory of a kernel::IdIndex, and all that is done to it between steps. The host knows only a bound on
// its numbers, which rises with each step until it hears the true count.
class DeviceIdMap {
 public:
  // An id, as the host sees it. A count of 0 marks a free number.
  struct Item {
    std::uint64_t id = 0;
    std::uint32_t count = 1;
    std::uint32_t seen = 0;
  };

  // The last two are as LruOrder takes them, and count only with recency.
  DeviceIdMap(Kernels& kernels, bool has_recency, std::uint64_t expire_after, std::uint64_t most);

  const kernel::IdIndex& view() const { return view_; }
  std::size_t capacity() const { return entries_.size(); }
  std::size_t bound() const { return bound_; }

  // These wait for the device. The first two are only for the thread that changes it.
  std::size_t size_of(std::size_t slot) const;
  std::size_t numbers() const;
  // By number, in [first, first + count).
  std::vector<Item> items(std::size_t first, std::size_t count) const;

  // For a caller who is about to wait anyway: the count of numbers on the device, and what it held.
  const Array<std::uint32_t>& counter() const { return numbers_; }
  void hear_count(std::uint32_t numbers) const;

  // Makes room for a step that adds at most so many ids, and moves the clock on.
  void begin_step(std::size_t most_added);
  // Returns the first of the absent ids' numbers, which run in order. No counts means 1, and no ages 0.
  std::size_t add(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> counts,
                  std::span<const std::uint32_t> ages);
  // As RowIndex::keep_only().
  std::vector<RowIndex::Move> keep_only(const SlotSet& slots);

 private:
  Device& device() const { return kernels_.device(); }
  template <class T>
  void write(const Array<T>& target, std::size_t first, std::span<const T> values);
  std::span<kernel::IdIndex::Slot> known_slots() const;
  // Gives the device the known slots, and the count of numbers.
  void write_sizes(std::size_t numbers);
  void reserve(std::size_t added);
  // Rebuilds it from the items, by number.
  void assign(std::span<const Item> items);
  void rehash();

  Kernels& kernels_;
  bool has_recency_;
  kernel::IdIndex view_;
  Array<std::uint32_t> buckets_;
  Array<kernel::IdIndex::Entry> entries_;
  Array<kernel::IdIndex::Recency> recency_;
  Array<kernel::IdIndex::Slot> slots_;
  Array<std::uint32_t> numbers_;
  bool is_linked_ = true;  // Ids that were added are in no list of recency until the next step.

  mutable std::size_t bound_ = 0;
  mutable bool is_exact_ = true;
  mutable Array<kernel::IdIndex::Slot> known_slots_;  // On the host, or empty.
};

}  // namespace lockstep::tables
