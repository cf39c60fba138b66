#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace lockstep {

// Lanes [first, first + count).
struct LaneSpan {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  std::uint32_t end() const { return first + count; }
  bool within(std::uint64_t lanes) const { return first <= lanes && count <= lanes - first; }
  // Whether the lane tree has a node over just these lanes.
  bool is_subtree() const { return std::has_single_bit(count) && first % count == 0; }
};

// The fewest whole subtrees that make up a span, in order.
inline std::vector<LaneSpan> subtrees_of(LaneSpan span) {
  std::vector<LaneSpan> subtrees;
  for (std::uint32_t first = span.first; first < span.end(); first = subtrees.back().end()) {
    const std::uint32_t fits = std::bit_floor(span.end() - first);
    subtrees.push_back({first, first == 0 ? fits : std::min(fits, 1U << std::countr_zero(first))});
  }
  return subtrees;
}

// A run of lanes for each worker, as even as can be. The longer runs come first, which keeps runs of a power
// of two aligned. Workers beyond the lanes get none.
inline std::vector<LaneSpan> share_lanes(std::uint32_t lanes, std::uint32_t workers) {
  std::vector<LaneSpan> runs;
  runs.reserve(workers);
  for (std::uint32_t worker = 0; worker < workers; ++worker) {
    runs.push_back(
        {worker == 0 ? 0 : runs.back().end(), lanes / workers + (worker < lanes % workers ? 1 : 0)});
  }
  return runs;
}

}  // namespace lockstep
