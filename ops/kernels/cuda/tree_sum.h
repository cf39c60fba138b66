#pragma once

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/segment_kernels.h"

// The lane tree, for dense gradients and for SegmentReduce with lanes. A thread adds up one column of a short
// segment. In a long one, such as a hot id's, a block gives each subtree of lanes its own thread.
namespace lockstep::gpu {

// Up to three levels of the tree in one pass. The cells' rows are groups of `count` lanes, and a group's sum
// replaces its first.
struct SumLanesCell {
  static constexpr unsigned kMostLanes = 8;

  Matrix lanes;
  size_t count = 0;

  template <unsigned kLanes>
  LOCKSTEP_DEVICE Octet subtree(const float* first, unsigned elements) const {
    if constexpr (kLanes == 1) {
      return load(first, elements);
    } else {
      Octet sum = subtree<kLanes / 2>(first, elements);
      if (count < kLanes) return sum;
      const Octet right = subtree<kLanes / 2>(first + kLanes / 2 * lanes.stride, elements);
      for_octet([&](unsigned i) { sum[i] += right[i]; });
      return sum;
    }
  }

  LOCKSTEP_DEVICE void operator()(const Spot& spot) const {
    float* first = &lanes(spot.row * count, spot.column);
    store(first, spot.count, subtree<kMostLanes>(first, spot.count));
  }
};

// Adding -0 changes no float, not even a zero, so it stands for an absent lane.
inline constexpr float kAbsent = -0.0F;
inline constexpr size_t kLongestShortSegment = 64;

LOCKSTEP_DEVICE inline bool is_long(const kernel::SegmentReduce& args, size_t segment) {
  return args.segments.length(segment) > kLongestShortSegment;
}

// Adds values that come in the order of their lanes. Its loops unroll, so that it lives in registers.
class LaneTree {
 public:
  LOCKSTEP_DEVICE LaneTree() {
    LOCKSTEP_UNROLL
    for (float& sum : left_) sum = kAbsent;
  }

  LOCKSTEP_DEVICE void add(unsigned lane, float value) {
    if (lane != lane_) close(lane ^ lane_);
    lane_ = lane;
    open_ += value;
  }

  LOCKSTEP_DEVICE float finish() {
    close(kernel::kMaxLanes);
    return open_;
  }

 private:
  // The subtrees below the highest changed bit are complete. Their sum waits at that bit's level.
  LOCKSTEP_DEVICE void close(unsigned changed_bits) {
    LOCKSTEP_UNROLL
    for (unsigned level = 0; level < kernel::kTreeDepth; ++level) {
      const unsigned above = changed_bits >> level;
      const float left = left_[level];
      left_[level] = above > 1 ? kAbsent : above == 1 ? open_ : left;
      open_ = above > 1 ? left + open_ : above == 1 ? kAbsent : open_;
    }
  }

  float left_[kernel::kTreeDepth];  // At each level, the finished sibling of the open subtree.
  float open_ = kAbsent;
  unsigned lane_ = 0;
};

LOCKSTEP_DEVICE inline float tree_sum(const kernel::SegmentReduce& args, size_t begin, size_t end,
                                      size_t column) {
  constexpr unsigned kLoadsInFlight = 8;  // Only the additions need be serial.
  const ConstMatrix rows{static_cast<const float*>(args.x.data), args.x.rows, args.x.width, args.x.stride};
  LaneTree tree;
  for (; begin + kLoadsInFlight <= end; begin += kLoadsInFlight) {
    float values[kLoadsInFlight];
    unsigned lanes[kLoadsInFlight];
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < kLoadsInFlight; ++i) {
      values[i] = rows(args.segments.order[begin + i], column);
      lanes[i] = args.segments.lanes[begin + i];
    }
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < kLoadsInFlight; ++i) tree.add(lanes[i], values[i]);
  }
  for (; begin < end; ++begin) tree.add(args.segments.lanes[begin], rows(args.segments.order[begin], column));
  return tree.finish();
}

struct ShortSegmentCell {
  kernel::SegmentReduce args;

  LOCKSTEP_DEVICE void operator()(size_t segment, size_t column) const {
    if (is_long(args, segment)) return;
    args.y.set(segment, column,
               tree_sum(args, args.segments.offsets[segment], args.segments.offsets[segment + 1], column));
  }
};

// Only the device knows the segments' lengths. So a tile first looks at up to one strip (a segment, and a
// few of its columns) for each thread, and then all its threads add up the long ones in turn. A tile's strips
// lie far apart, because hot ids tend to lie together.
struct LongSegments {
  static constexpr unsigned kStripWidth = 8;  // One 32-byte sector of memory.
  static constexpr unsigned kSubtrees = kBlockThreads / kStripWidth;
  static constexpr size_t kTilesToFillAGpu = 1024;

  struct Shared {
    bool wanted[kBlockThreads];
    float sums[kSubtrees][kStripWidth];
  };

  kernel::SegmentReduce args;

  LOCKSTEP_HOST_DEVICE size_t row_strips() const { return ceil_div(args.y.width, kStripWidth); }
  LOCKSTEP_HOST_DEVICE size_t strips() const { return args.segments.count * row_strips(); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const {
    if (strips() <= kTilesToFillAGpu) return strips();
    return round_up(ceil_div(strips(), kBlockThreads), kTilesToFillAGpu);
  }

  // The first entry in [begin, end) whose lane is `lane` or later.
  LOCKSTEP_DEVICE size_t find_lane(size_t begin, size_t end, unsigned lane) const {
    return bisect(begin, end, [&](size_t entry) { return args.segments.lanes[entry] < lane; });
  }

  // One of the kSubtrees equal parts of the smallest subtree that has them and holds the whole segment.
  LOCKSTEP_DEVICE float subtree_sum(size_t segment, unsigned subtree, size_t column) const {
    const size_t begin = args.segments.offsets[segment];
    const size_t end = args.segments.offsets[segment + 1];
    const unsigned first_lane = args.segments.lanes[begin];
    const unsigned differing_bits = first_lane ^ args.segments.lanes[end - 1];
    unsigned span = 1;
    while (span * kSubtrees <= differing_bits) span *= 2;
    const unsigned lane = (first_lane & ~(span * kSubtrees - 1)) + subtree * span;
    return tree_sum(args, find_lane(begin, end, lane), find_lane(begin, end, lane + span), column);
  }

  template <class Block>
  LOCKSTEP_DEVICE void add_strip(const Block& block, Shared& shared, size_t strip) const {
    const size_t segment = strip / row_strips();
    const size_t first_column = strip % row_strips() * kStripWidth;
    block.phase([&](unsigned thread) {
      const size_t column = first_column + thread % kStripWidth;
      if (column >= args.y.width) return;
      shared.sums[thread / kStripWidth][thread % kStripWidth] =
          subtree_sum(segment, thread / kStripWidth, column);
    });
    block.phase([&](unsigned thread) {
      if (thread >= kStripWidth || first_column + thread >= args.y.width) return;
      for (unsigned step = 1; step < kSubtrees; step *= 2) {
        for (unsigned left = 0; left < kSubtrees; left += 2 * step) {
          shared.sums[left][thread] += shared.sums[left + step][thread];
        }
      }
      args.y.set(segment, first_column + thread, shared.sums[0][thread]);
    });
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t spacing = tiles();
    const size_t end = strips();
    block.phase([&](unsigned thread) {
      const size_t strip = tile + thread * spacing;
      shared.wanted[thread] = strip < end && is_long(args, strip / row_strips());
    });
    for (size_t strip = tile, slot = 0; strip < end; strip += spacing, ++slot) {
      if (shared.wanted[slot]) add_strip(block, shared, strip);
    }
  }
};

}  // namespace lockstep::gpu
