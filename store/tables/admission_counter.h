#pragma once

#include <cstdint>
#include <deque>
#include <span>

#include "base/parameter_slice.h"
#include "store/tables/lru_order.h"
#include "store/tables/table_options.h"

namespace lockstep::tables {

// Counts the ids that have no row yet. Counts are exact, so no id is admitted early. The list is bounded as a
// table is: it forgets the ids that were seen longest ago.
class AdmissionCounter {
 public:
  explicit AdmissionCounter(const TableOptions& settings);

  std::size_t size_of(std::size_t slot) const { return index_.size_of(slot); }

  // Adds its earlier count to each id that has no row, and refuses those that are still too rare.
  void begin_step(std::span<SeenId> seen_ids) const;
  // Keeps the counts of the refused, and forgets the admitted.
  void end_step(std::span<const SeenId> seen_ids);

  // Ids with counts and ages, and no values.
  TableRows list(const SlotSet& slots) const;
  void take_up(const TableRows& waiting);
  void keep_only(const SlotSet& slots);

 private:
  std::uint64_t min_count_;
  RowIndex index_;
  LruOrder lru_;
  std::deque<std::uint32_t> counts_;  // By number.
};

}  // namespace lockstep::tables
