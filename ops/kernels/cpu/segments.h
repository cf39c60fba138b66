#pragma once

#include <cstdint>

#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/segment_kernels.h"

namespace lockstep::cpu {

// The kernels, on the threads of the calling ThreadPool.
void segment_reduce(const kernel::SegmentReduce& args);
void segment_reduce_backward(const kernel::SegmentReduceBackward& args);

// Vector loops, as in simd.h. A run's totals are as wide as y, in fp32.
struct SegmentLoops {
  // Stops at a segment of several runs, and returns where it stopped.
  std::size_t (*short_segments)(const kernel::SegmentReduce&, Range segments);
  void (*run_totals)(const kernel::SegmentReduce&, std::size_t segment, Range entries, float* totals);
  // Joins the rows in the binary tree, in place, and writes the segment's result.
  void (*join_runs)(const kernel::SegmentReduce&, std::size_t segment, Matrix totals);
  void (*spread)(const kernel::SegmentReduceBackward&, const float* ties, Range entries);
  // Lists each i in [1, count] where ids[i] != ids[i - 1], and returns how many. `places` has 16 to spare.
  std::size_t (*changes32)(const std::int32_t* ids, std::size_t count, std::int32_t* places);
  std::size_t (*changes64)(const std::int64_t* ids, std::size_t count, std::int64_t* places);
};

const SegmentLoops& segment_loops();

}  // namespace lockstep::cpu
