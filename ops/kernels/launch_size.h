#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

namespace lockstep {

// Enough to fill a GPU.
inline constexpr std::size_t kGpuLanesPerLaunch = 32;

// How many lanes run in one launch: what the device would like, unless they take too much memory.
inline std::size_t lanes_in_a_launch(std::size_t lane_floats, std::size_t wanted) {
  constexpr std::size_t kMostFloats = std::size_t{1} << 29;
  return std::clamp<std::size_t>(std::bit_floor(kMostFloats / lane_floats), 1, wanted);
}

}  // namespace lockstep
