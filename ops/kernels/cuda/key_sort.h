#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::gpu {

// Two calls of CUB: a stable sort of positions by their keys, and then a scan that counts, for each sorted
// place, the distinct keys up to it.
struct KeySort {
  std::size_t count = 0;
  const std::uint64_t* keys = nullptr;
  const std::uint32_t* positions = nullptr;
  std::uint64_t* sorted_keys = nullptr;
  std::uint32_t* sorted_positions = nullptr;
  std::uint32_t* distinct_so_far = nullptr;
  void* scratch = nullptr;
  std::size_t scratch_bytes = 0;
};

}  // namespace lockstep::gpu
