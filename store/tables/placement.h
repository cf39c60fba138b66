#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "ops/graph/weights.h"
#include "ops/kernels/id_kernels.h"

namespace lockstep::tables {

// All state is cut into this many fixed slots: ids hash into them, and each has an even run of the dense
// blocks. Only the slots' holders change with the cluster.
using kernel::kSlotBits;
using kernel::kSlots;
using kernel::slot_of;
using kernel::slot_of_scattered;

using SlotSet = std::bitset<kSlots>;

// As messages carry a set. slot_set() throws on a number that is no slot's.
Array<std::uint16_t> slot_list(const SlotSet& slots);
SlotSet slot_set(const Array<std::uint16_t>& list);

// Floats [first, first + size) of the flat vector: whole blocks.
struct DenseRange {
  std::size_t first = 0;
  std::size_t size = 0;

  std::size_t end() const { return first + size; }
  DenseRange within(DenseRange other) const {
    const std::size_t begin = std::max(first, other.first);
    return {begin, std::max(std::min(end(), other.end()), begin) - begin};
  }
  bool operator==(const DenseRange&) const = default;
};

// The blocks of some slots, as the fewest ranges, in order.
std::vector<DenseRange> dense_ranges(const SlotSet& slots, std::size_t dense_size);

// Which member owns each slot, and which has its second copy.
class Placement {
 public:
  static constexpr std::uint16_t kNobody = UINT16_MAX;
  // Four megabytes: enough to be worth a message, and soon finished.
  static constexpr std::size_t kStripFloats = std::size_t{1} << 20;

  // The unit in which dense gradients travel and are summed. All of it has one owner and one copy.
  struct Strip {
    DenseRange range;
    std::uint16_t copy = kNobody;
  };

  // Even runs of slots, with no copies.
  Placement(std::size_t owners, std::size_t dense_size);
  // Throws unless the lists give each slot an owner, and another member or nobody. No strip goes across one
  // of the `cuts`, which rise.
  Placement(std::size_t owners, std::span<const std::uint16_t> owner_by_slot,
            std::span<const std::uint16_t> copy_by_slot, std::size_t dense_size,
            std::span<const std::size_t> cuts = {});

  std::size_t owners() const { return runs_.size(); }
  std::size_t owner_of(std::uint64_t id) const { return owner_[slot_of(id)]; }
  std::uint16_t owner_of_slot(std::size_t slot) const { return owner_[slot]; }
  std::uint16_t copy_of_slot(std::size_t slot) const { return copy_[slot]; }
  SlotSet owned_by(std::size_t member) const;
  // Owned or copied.
  SlotSet held_by(std::size_t member) const;

  // An owner's dense blocks, in order: as the fewest ranges, and as strips.
  const std::vector<DenseRange>& runs(std::size_t owner) const { return runs_[owner]; }
  const std::vector<Strip>& strips(std::size_t owner) const { return strips_[owner]; }

 private:
  void cut_dense(std::size_t dense_size, std::span<const std::size_t> cuts);

  std::vector<std::uint16_t> owner_;
  std::vector<std::uint16_t> copy_;
  std::vector<std::vector<DenseRange>> runs_;
  std::vector<std::vector<Strip>> strips_;
};

}  // namespace lockstep::tables
