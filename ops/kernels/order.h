#pragma once

#include <cstddef>

// The order of every sum in fp32. It follows from shapes alone, and each device's kernels keep it, so all
// give the bits of the reference. Any change to those bits raises kArithmeticVersion.
namespace lockstep::kernel {

// An element of a matrix product starts from +0, and adds a chain for each block of this much depth, in
// order. A chain starts from +0 too, and takes its terms in order, with a fused multiply-add for each.
// The element is therefore never -0, and so leaving out a zero times a finite number changes nothing.
inline constexpr std::size_t kBlockDepth = 256;

// A row sum adds term i to strand i % kStrands, from left to right, and each strand starts from +0. Then the
// strands fold in halves: s[i] += s[i + 8], then 4, 2 and 1. A term is rounded before it is added.
inline constexpr std::size_t kStrands = 16;

// A column sum adds each band of this many rows in order, from +0, and then the bands as a row sum does.
inline constexpr std::size_t kBandRows = 16;

// Attention takes the keys this many at a time; see kernel::Attention.
inline constexpr std::size_t kKeysAtOnce = 64;

}  // namespace lockstep::kernel
