#pragma once

#include <cstdint>

#include "base/scatter.h"
#include "ops/kernels/cuda/block.h"
#include "ops/kernels/id_kernels.h"

// The GPU's kernels around the sort and the scan that group a list of ids.
namespace lockstep::gpu {

// Gives each position the key that it is sorted by. Only equal ids have equal keys. Padding has the last key
// and comes last, so a stable sort leaves it there.
struct KeyCell {
  kernel::SortIds args;
  std::uint64_t* keys = nullptr;
  std::uint32_t* positions = nullptr;

  LOCKSTEP_DEVICE std::uint64_t key_of(std::uint64_t id) const {
    constexpr unsigned kLowBits = 64 - kernel::kSlotBits;
    const std::uint64_t scattered = scatter(id);
    if (args.slot_ranks == nullptr) return scattered;
    return std::uint64_t{args.slot_ranks[scattered >> kLowBits]} << kLowBits |
           scattered << kernel::kSlotBits >> kernel::kSlotBits;
  }

  LOCKSTEP_DEVICE void operator()(size_t position, size_t /*only*/) const {
    keys[position] = position < args.count ? key_of(args.ids[position]) : UINT64_MAX;
    positions[position] = static_cast<std::uint32_t>(position);
  }
};

// Writes every result, from the sorted positions and the number of segments that have begun up to each.
struct SegmentCell {
  kernel::SortIds args;
  const std::uint32_t* positions = nullptr;
  const std::uint32_t* begun = nullptr;

  LOCKSTEP_DEVICE std::uint16_t lane_of(size_t position) const {
    const auto is_over = [&](size_t run) { return args.runs[run].end <= position; };
    return args.runs[bisect(0, args.run_count - 1, is_over)].lane;
  }

  LOCKSTEP_DEVICE void operator()(size_t place, size_t /*only*/) const {
    const std::uint32_t position = positions[place];
    const std::uint32_t segment = begun[place] - 1;
    if (place == 0 || begun[place - 1] == segment) {
      args.segment_ids[segment] = args.ids[position];
      args.offsets[segment] = static_cast<std::uint32_t>(place);
    }
    args.index[position] = segment;
    args.order[place] = position;
    args.lanes[place] = lane_of(position);
    const std::uint32_t segments = begun[args.count - 1];
    if (place + 1 >= segments) args.offsets[place + 1] = static_cast<std::uint32_t>(args.count);
    if (place == 0) *args.segment_count = segments;
  }
};

}  // namespace lockstep::gpu
