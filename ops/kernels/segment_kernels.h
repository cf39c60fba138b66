#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/kernels/element.h"

// The kernel under bags, table gradients and the public segment_sum(). It works in fp32 and rounds once, to
// the result's type. Its order is fixed below, so it gives the reference's bits on every device.
namespace lockstep::kernel {

inline constexpr std::size_t kTreeDepth = 12;
inline constexpr std::size_t kMaxLanes = std::size_t{1} << kTreeDepth;

// Segment s has entries [offsets[s], offsets[s + 1]). Entry i is weights[i] times row order[i] of a matrix.
struct Segments {
  const std::uint32_t* offsets = nullptr;
  std::size_t count = 0;
  std::size_t entries = 0;               // At least offsets[count], which the host may be unable to read.
  const std::uint32_t* order = nullptr;  // Null for 0, 1, 2 and so on.
  const float* weights = nullptr;        // Null for ones. Only with fp32.
  const std::uint16_t* lanes = nullptr;  // See SegmentReduce.

  LOCKSTEP_HOST_DEVICE std::size_t row(std::size_t entry) const {
    return order != nullptr ? order[entry] : entry;
  }
  LOCKSTEP_HOST_DEVICE std::size_t length(std::size_t segment) const {
    return offsets[segment + 1] - offsets[segment];
  }

  // The segment that has this entry, which is one of [offsets[0], offsets[count]).
  LOCKSTEP_HOST_DEVICE std::size_t holding(std::size_t entry) const {
    return bisect(1, count, [&](std::size_t segment) { return offsets[segment] <= entry; }) - 1;
  }
};

enum class Reduction : std::uint8_t {
  kSum,
  kMean,
  kMax,  // A NaN wins.
  // Twice as wide: the sum, then the elementwise products over all pairs, (sum^2 - sum of squares) / 2. Only
  // fp32.
  kSumAndPairs,
  kTies,  // How many entries are a NaN or equal `maxima`: the first half of a maximum's gradient.
};

// Row s of y reduces segment s. Empty segments, and rows from segments.count on, become zeros.
//
// A segment is cut into runs of run_length() entries. Within a run, entry i goes to partial i % partials(),
// each of which starts from +0 (from -infinity for a maximum), and the partials fold in halves. The runs then
// meet in the binary tree over their numbers, so threads can share a long segment, and rounding grows slowly.
//
// With `lanes`, which is only for sums of fp32 with an order, no weights and no row of zeros, a run is
// instead the entries of one lane. It starts from its first entry, and has the lane's number in the tree,
// which skips absent lanes. lanes[i] does not decrease within a segment.
struct SegmentReduce {
  Reduction reduction = Reduction::kSum;
  Segments segments;
  ConstElements x;
  Elements y;
  ConstElements maxima;  // Of x's type.

  static constexpr std::size_t kNarrowSpan = 32;
  static constexpr std::size_t kPartialLength = 256;

  // Narrow rows are taken several at a time, to fill vectors and warps.
  LOCKSTEP_HOST_DEVICE std::size_t partials() const {
    const bool plain = segments.weights == nullptr && reduction <= Reduction::kMax;
    return plain && (x.width == 1 || x.width == 2 || x.width == 4 || x.width == 8) ? kNarrowSpan / x.width
                                                                                   : 1;
  }
  LOCKSTEP_HOST_DEVICE std::size_t run_length() const { return kPartialLength * partials(); }
};

// The gradient of each entry's row of x. Entries that tie for a maximum share its gradient equally.
// Only the rows of the segments' entries are written. All four matrices have one type.
struct SegmentReduceBackward {
  Reduction reduction = Reduction::kSum;
  Segments segments;
  ConstElements x;  // This and y are read only for a maximum and for pairs.
  ConstElements y;
  ConstElements dy;
  Elements dx;
  bool by_entry =
      false;  // Entry i goes to row i of dx, not to row order[i], which other entries may have too.

  // For a maximum: the launch that counts its ties into segments.count rows.
  SegmentReduce ties_into(float* ties) const {
    return {Reduction::kTies, segments, x, writing(packed_matrix(ties, segments.count, x.width)), y};
  }
};

}  // namespace lockstep::kernel
