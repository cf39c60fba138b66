#pragma once

#include <cstddef>
#include <cstdint>

#include "base/scatter.h"

// The arguments of the kernel that groups a batch's ids. Pointers are the device's.
namespace lockstep::kernel {

// An id's slot is this many of the highest bits of scatter(id).
inline constexpr unsigned kSlotBits = 10;
inline constexpr std::size_t kSlots = std::size_t{1} << kSlotBits;

LOCKSTEP_HOST_DEVICE constexpr std::size_t slot_of_scattered(std::uint64_t scattered) {
  return scattered >> (64 - kSlotBits);
}
LOCKSTEP_HOST_DEVICE constexpr std::size_t slot_of(std::uint64_t id) {
  return slot_of_scattered(scatter(id));
}

// Positions of a list of ids up to `end` that no earlier run has, and the lane that they came from.
struct LaneRun {
  std::size_t end = 0;
  std::uint16_t lane = 0;
};

// Sorts the positions of a list by their id's slot's rank, then by scatter(id), and then by position. Equal
// ids so become a segment, and the segments are numbered in that order.
struct SortIds {
  const std::uint64_t* ids = nullptr;
  std::size_t count = 0;                      // From 1 to 2^31.
  const std::uint16_t* slot_ranks = nullptr;  // The slots' numbers in any order, or null for their own.
  const LaneRun* runs = nullptr;              // They cover the list.
  std::size_t run_count = 0;

  // These have room for `count` segments. Those after the last are empty, and their ids are left alone.
  std::uint64_t* segment_count = nullptr;
  std::uint64_t* segment_ids = nullptr;
  std::uint32_t* offsets = nullptr;

  std::uint32_t* index = nullptr;  // Each position's segment.
  std::uint32_t* order = nullptr;  // The positions, sorted,
  std::uint16_t* lanes = nullptr;  // and their lanes.
};

}  // namespace lockstep::kernel
