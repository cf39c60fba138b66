#include "store/tables/placement.h"

#include <algorithm>

namespace lockstep::tables {
namespace {

DenseRange range_of_slot(std::size_t slot, std::size_t dense_size) {
  const auto bound = [&](std::size_t at) { return at * (dense_size / kDenseBlock) / kSlots * kDenseBlock; };
  return {bound(slot), bound(slot + 1) - bound(slot)};
}

void extend(std::vector<DenseRange>& ranges, DenseRange next) {
  if (next.size == 0) return;
  if (ranges.empty() || ranges.back().end() != next.first) ranges.push_back({next.first});
  ranges.back().size += next.size;
}

}  // namespace

Array<std::uint16_t> slot_list(const SlotSet& slots) {
  auto list = Array<std::uint16_t>::allocate(slots.count());
  std::uint16_t* next = list.data();
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    if (slots[slot]) *next++ = static_cast<std::uint16_t>(slot);
  }
  return list;
}

SlotSet slot_set(const Array<std::uint16_t>& list) {
  SlotSet slots;
  for (const std::uint16_t slot : list) {
    if (slot >= kSlots) throw failure("a peer sent a slot that does not exist");
    slots.set(slot);
  }
  return slots;
}

std::vector<DenseRange> dense_ranges(const SlotSet& slots, std::size_t dense_size) {
  std::vector<DenseRange> ranges;
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    if (slots[slot]) extend(ranges, range_of_slot(slot, dense_size));
  }
  return ranges;
}

Placement::Placement(std::size_t owners, std::size_t dense_size)
    : owner_(kSlots), copy_(kSlots, kNobody), runs_(owners), strips_(owners) {
  for (std::size_t slot = 0; slot < kSlots; ++slot)
    owner_[slot] = static_cast<std::uint16_t>(slot * owners / kSlots);
  cut_dense(dense_size, {});
}

Placement::Placement(std::size_t owners, std::span<const std::uint16_t> owner_by_slot,
                     std::span<const std::uint16_t> copy_by_slot, std::size_t dense_size,
                     std::span<const std::size_t> cuts)
    : owner_(owner_by_slot.begin(), owner_by_slot.end()), copy_(copy_by_slot.begin(), copy_by_slot.end()) {
  bool sound = owners <= kSlots && owner_.size() == kSlots && copy_.size() == kSlots;
  for (std::size_t slot = 0; sound && slot < kSlots; ++slot)
    sound = owner_[slot] < owners && copy_[slot] != owner_[slot] &&
            (copy_[slot] < owners || copy_[slot] == kNobody);
  if (!sound) throw failure("a peer sent a placement that does not fit its members");
  runs_.resize(owners);
  strips_.resize(owners);
  cut_dense(dense_size, cuts);
}

void Placement::cut_dense(std::size_t dense_size, std::span<const std::size_t> cuts) {
  for (std::size_t slot = 0; dense_size > 0 && slot < kSlots; ++slot) {
    DenseRange rest = range_of_slot(slot, dense_size);
    extend(runs_[owner_[slot]], rest);
    std::vector<Strip>& strips = strips_[owner_[slot]];
    while (rest.size > 0) {
      const bool is_at_a_cut = !cuts.empty() && cuts[0] == rest.first;
      if (is_at_a_cut) cuts = cuts.subspan(1);
      const bool goes_on = !is_at_a_cut && !strips.empty() && strips.back().range.end() == rest.first &&
                           strips.back().copy == copy_[slot] && strips.back().range.size < kStripFloats;
      if (!goes_on) strips.push_back({{rest.first}, copy_[slot]});
      const std::size_t taken = std::min({rest.size, kStripFloats - strips.back().range.size,
                                          cuts.empty() ? SIZE_MAX : cuts[0] - rest.first});
      strips.back().range.size += taken;
      rest = {rest.first + taken, rest.size - taken};
    }
  }
}

SlotSet Placement::owned_by(std::size_t member) const {
  SlotSet slots;
  for (std::size_t slot = 0; slot < kSlots; ++slot) slots[slot] = owner_[slot] == member;
  return slots;
}

SlotSet Placement::held_by(std::size_t member) const {
  SlotSet slots;
  for (std::size_t slot = 0; slot < kSlots; ++slot)
    slots[slot] = owner_[slot] == member || copy_[slot] == member;
  return slots;
}

}  // namespace lockstep::tables
