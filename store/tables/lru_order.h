#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/parameter_slice.h"
#include "store/tables/row_index.h"

namespace lockstep::tables {

// One id of one step.
struct SeenId {
  std::uint64_t key = 0;  // scatter(id). A step's ids ascend by it, and so by slot.
  std::uint64_t id = 0;
  std::uint32_t count = 1;
  std::uint32_t place = 0;                    // In the step's gradient.
  std::uint32_t row = RowIndex::kAbsent;      // Its number in the table,
  std::uint32_t waiting = RowIndex::kAbsent;  // or else in the waiting list.
  bool refused = false;                       // It gets no row in this step.
};

// The ids of all the parts, in order. With an index, they have their rows.
std::vector<SeenId> ids_seen_in(std::span<const TableRows> gradient, const RowIndex* index);

struct NewRows {
  Array<std::uint64_t> ids;
  std::vector<std::uint32_t> rows;
};

// Gives a number to each id that has none and is not refused.
NewRows number_new_rows(RowIndex& index, std::span<SeenId> seen_ids);

// Decides which ids of a RowIndex leave it. Each slot's are linked in order of their last step, and then of
// their key. That order follows from their ages alone, so every holder of the slot decides alike.
class LruOrder {
 public:
  // Steps are counted modulo 2^32, so no id may stay unseen for longer.
  static constexpr std::uint32_t kLongestLife = std::uint32_t{1} << 31;

  static std::uint32_t life_of(std::uint64_t expire_after) {
    return expire_after == 0 || expire_after > kLongestLife ? kLongestLife
                                                            : static_cast<std::uint32_t>(expire_after);
  }
  static std::uint64_t limit_of(std::uint64_t most) { return most == 0 ? UINT64_MAX : most; }

  // 0 for no such limit. The slots share `most` evenly.
  LruOrder(std::uint64_t expire_after, std::uint64_t most);

  // It starts anywhere: only its differences are stored or sent.
  std::uint32_t clock() const { return clock_; }
  std::uint32_t last_seen(std::uint32_t row) const { return nodes_[row].seen; }

  // Between steps, in any order. No ages means 0.
  void take_up(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> rows,
               std::span<const std::uint32_t> ages);
  void forget(std::uint32_t row) { unlink(row); }
  // After RowIndex::keep_only().
  void keep_only(const SlotSet& slots, std::span<const RowIndex::Move> moves, std::size_t size);

  // Refuses the ids that have no room, and returns the ids to erase from the index.
  Array<std::uint64_t> begin_step(const RowIndex& index, std::span<SeenId> seen_ids);
  // After number_new_rows().
  void end_step(std::span<const SeenId> seen_ids);

 private:
  static constexpr std::uint32_t kNone = RowIndex::kAbsent;

  struct [[gnu::packed]] Node {
    std::uint64_t id = 0;
    std::uint32_t seen = 0;
    std::uint32_t older = kNone;
    std::uint32_t newer = kNone;
  };

  struct Ends {
    std::uint32_t oldest = kNone;
    std::uint32_t newest = kNone;
  };

  void append(std::uint32_t row, std::uint64_t id, std::uint32_t seen);
  void unlink(std::uint32_t row);
  // Makes the node's older neighbour point on to `newer`, and its newer one back to `older`.
  void point_neighbours(const Node& node, std::uint32_t newer, std::uint32_t older);
  void sort_slot(std::size_t slot);
  void make_room(std::size_t slot, std::size_t rows, std::span<SeenId> seen_ids,
                 std::vector<std::uint64_t>& leaving);

  std::uint32_t life_;
  std::uint64_t most_;
  std::uint32_t clock_ = 0;
  std::deque<Node> nodes_;  // By row number. Growing copies none.
  std::vector<Ends> ends_ = std::vector<Ends>(kSlots);
  SlotSet unsorted_;
};

}  // namespace lockstep::tables
