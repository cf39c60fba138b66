#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "ops/kernels/cuda/key_sort.h"

namespace lockstep::gpu {
namespace {

struct IsFirstOfItsKey {
  const std::uint64_t* keys;

  __host__ __device__ std::uint32_t operator()(std::uint32_t place) const {
    return place == 0 || keys[place] != keys[place - 1] ? 1 : 0;
  }
};

}  // namespace

// launch.h declares it, among the kernels that this file has no need to compile.
cudaError_t sort_keys(KeySort& sort, cudaStream_t stream) {
  const auto count = static_cast<std::uint32_t>(sort.count);
  std::size_t to_sort = sort.scratch_bytes;
  std::size_t to_scan = sort.scratch_bytes;
  cudaError_t status =
      cub::DeviceRadixSort::SortPairs(sort.scratch, to_sort, sort.keys, sort.sorted_keys, sort.positions,
                                      sort.sorted_positions, count, 0, 64, stream);
  if (status != cudaSuccess) return status;
  const auto firsts = thrust::make_transform_iterator(thrust::counting_iterator<std::uint32_t>(0),
                                                      IsFirstOfItsKey{sort.sorted_keys});
  status = cub::DeviceScan::InclusiveSum(sort.scratch, to_scan, firsts, sort.distinct_so_far, count, stream);
  sort.scratch_bytes = std::max(to_sort, to_scan);
  return status;
}

}  // namespace lockstep::gpu
