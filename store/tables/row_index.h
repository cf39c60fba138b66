#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "store/tables/direct_rows.h"
#include "store/tables/placement.h"

namespace lockstep::tables {

// Maps ids, any 64-bit value, to row numbers, with no collisions. Each slot has a hash table of its own, and
// each of those fills up at other sizes, so growing rehashes a thousandth of the ids at a time.
class RowIndex {
 public:
  static constexpr std::uint32_t kAbsent = DirectRows::kAbsent;

  std::size_t size() const { return numbers_ - free_.size(); }
  // Every row number is below this.
  std::size_t numbers() const { return numbers_; }

  // Writes each id's row number, or kAbsent. Many threads may look at once.
  void find(std::span<const std::uint64_t> ids, std::uint32_t* rows) const;
  // Gives the ids, which are distinct and absent, the numbers of erased ids, and then the next in order.
  std::vector<std::uint32_t> add(std::span<const std::uint64_t> ids);
  // The ids are distinct and present.
  void erase(std::span<const std::uint64_t> ids);

  std::size_t size_of(std::size_t slot) const { return slots_[slot].used; }
  std::size_t capacity_of(std::size_t slot) const { return slots_[slot].entries.size(); }
  // Ids below this are found without hashing.
  std::size_t direct_ids() const { return direct_.rows().size(); }
  // Calls visitor(id, row) for the ids of a slot, in no order.
  template <class Visitor>
  void visit(std::size_t slot, const Visitor& visitor) const {
    for (const Entry& entry : slots_[slot].entries) {
      if (entry.row != kAbsent) visitor(std::uint64_t{entry.id}, std::uint32_t{entry.row});
    }
  }

  struct Move {
    std::uint32_t from = 0;
    std::uint32_t to = 0;
  };
  // Forgets all other slots and, if they had any ids, renumbers the last rows to fill every gap.
  std::vector<Move> keep_only(const SlotSet& kept);

 private:
  struct [[gnu::packed]] Entry {
    std::uint64_t id = 0;
    std::uint32_t row = kAbsent;
  };

  struct Slot {
    std::vector<Entry> entries = std::vector<Entry>(2);  // Never full.
    std::size_t used = 0;

    std::size_t home(std::uint64_t scattered) const {
      return (scattered << kSlotBits >> 32U) * entries.size() >> 32U;
    }
    std::size_t after(std::size_t at) const { return at + 1 == entries.size() ? 0 : at + 1; }
    // Where the id is, or where it would go.
    std::size_t probe(std::uint64_t id, std::uint64_t scattered) const;
    void grow(std::size_t number);
    void close_gap(std::size_t gap);
  };

  void prefetch(std::uint64_t id) const;
  void find_some(std::span<const std::uint64_t> ids, std::uint32_t* rows) const;
  void find_some_directly(std::span<const std::uint64_t> ids, std::uint32_t* rows) const;
  void extend_direct(std::size_t added);

  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
  std::size_t numbers_ = 0;
  std::vector<std::uint32_t> free_;
  DirectRows direct_;
};

}  // namespace lockstep::tables
