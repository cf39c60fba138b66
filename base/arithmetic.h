#pragma once

#include <cstddef>

// Marks a function that CUDA kernels share with the host.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

namespace lockstep {

LOCKSTEP_HOST_DEVICE constexpr std::size_t ceil_div(std::size_t value, std::size_t divisor) {
  return (value + divisor - 1) / divisor;
}

LOCKSTEP_HOST_DEVICE constexpr std::size_t round_up(std::size_t value, std::size_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The first number in [begin, end) for which is_before() fails, or `end`. Kernels cannot call the library's.
template <class IsBefore>
LOCKSTEP_HOST_DEVICE std::size_t bisect(std::size_t begin, std::size_t end, const IsBefore& is_before) {
  while (begin < end) {
    const std::size_t middle = (begin + end) / 2;
    if (is_before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace lockstep
