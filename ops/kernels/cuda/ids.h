#pragma once

#include <cstdint>

#include "base/scatter.h"
#include "ops/kernels/cuda/block.h"
#include "ops/kernels/id_kernels.h"

// The GPU's kernels that sort and number ids. It is a merge sort in which each element finds its own place,
// so it needs no atomics, and takes as long for one hot id as for many rare ones.
namespace lockstep::gpu {

inline constexpr unsigned kIdsPerThread = 4;
inline constexpr unsigned kIdsPerTile = kIdsPerThread * kBlockThreads;
inline constexpr unsigned kMergeWays = 4;

// Positions in a list of ids, each with the key that it is sorted by. Only equal ids have equal keys.
struct KeyedPositions {
  std::uint64_t* keys = nullptr;
  std::uint32_t* positions = nullptr;
  size_t count = 0;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(count, kIdsPerTile); }

  // Takes sorted runs of `length`, and moves one element to its place in runs kMergeWays times as long.
  LOCKSTEP_DEVICE void merge(size_t element, size_t length, const KeyedPositions& merged) const {
    const std::uint64_t key = keys[element];
    const size_t own = element & ~(length - 1);
    const size_t first = element & ~(kMergeWays * length - 1);
    size_t place = first + element - own;
    for (size_t run = first; run < first + kMergeWays * length && run < count; run += length) {
      if (run != own) place += count_before(key, run, length, run < own);
    }
    merged.keys[place] = key;
    merged.positions[place] = positions[element];
  }

  LOCKSTEP_DEVICE bool begins_segment(size_t place) const {
    return place < count && (place == 0 || keys[place] != keys[place - 1]);
  }
  // Among a thread's places.
  LOCKSTEP_DEVICE std::uint32_t segments_begun(size_t tile, unsigned thread) const {
    std::uint32_t begun = 0;
    for (unsigned i = 0; i < kIdsPerThread; ++i)
      begun += begins_segment(tile * kIdsPerTile + size_t{thread} * kIdsPerThread + i) ? 1 : 0;
    return begun;
  }

 private:
  LOCKSTEP_DEVICE size_t count_before(std::uint64_t key, size_t run, size_t length, bool with_ties) const {
    const auto is_before = [&](size_t place) {
      return keys[place] < key || (with_ties && keys[place] == key);
    };
    return bisect(run, run + length < count ? run + length : count, is_before) - run;
  }
};

// Makes the keys, and sorts each tile of them in shared memory.
struct SortTiles {
  struct Shared {
    std::uint64_t keys[2][kIdsPerTile];
    std::uint32_t positions[2][kIdsPerTile];
  };

  kernel::SortIds args;
  KeyedPositions sorted;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return sorted.tiles(); }

  LOCKSTEP_DEVICE std::uint64_t key_of(std::uint64_t id) const {
    constexpr unsigned kLowBits = 64 - kernel::kSlotBits;
    const std::uint64_t scattered = scatter(id);
    return std::uint64_t{args.slot_ranks[scattered >> kLowBits]} << kLowBits |
           scattered << kernel::kSlotBits >> kernel::kSlotBits;
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const size_t first = tile * kIdsPerTile;
    const size_t count = args.count - first < kIdsPerTile ? args.count - first : kIdsPerTile;
    block.phase([&](unsigned thread) {
      for (size_t i = thread; i < count; i += kBlockThreads) {
        shared.keys[0][i] = key_of(args.ids[first + i]);
        shared.positions[0][i] = static_cast<std::uint32_t>(first + i);
      }
    });
    LOCKSTEP_ROLLED
    for (size_t length = 1, side = 0; length < kIdsPerTile; length *= kMergeWays, side = 1 - side) {
      const KeyedPositions from{shared.keys[side], shared.positions[side], count};
      const KeyedPositions to = length * kMergeWays < kIdsPerTile
                                    ? KeyedPositions{shared.keys[1 - side], shared.positions[1 - side]}
                                    : KeyedPositions{sorted.keys + first, sorted.positions + first};
      block.phase([&](unsigned thread) {
        for (size_t i = thread; i < count; i += kBlockThreads) from.merge(i, length, to);
      });
    }
  }
};

struct MergeCell {
  KeyedPositions from;
  KeyedPositions to;
  size_t length = 0;

  LOCKSTEP_DEVICE void operator()(size_t element, size_t /*only*/) const { from.merge(element, length, to); }
};

// A count from each thread, and their running sum.
struct RunningCount {
  std::uint32_t of_thread[kBlockThreads];
  std::uint32_t of_team[kTeams];

  template <class Block, class Count>
  LOCKSTEP_DEVICE void take(const Block& block, const Count& count) {
    block.phase([&](unsigned thread) { of_thread[thread] = count(thread); });
    block.phase([&](unsigned team) {
      if (team >= kTeams) return;
      std::uint32_t sum = 0;
      for (unsigned member = 0; member < kTeamSize; ++member) sum += of_thread[team * kTeamSize + member];
      of_team[team] = sum;
    });
  }

  LOCKSTEP_DEVICE std::uint32_t before(unsigned thread) const {
    std::uint32_t sum = 0;
    for (unsigned team = 0; team < thread / kTeamSize; ++team) sum += of_team[team];
    for (unsigned other = thread - thread % kTeamSize; other < thread; ++other) sum += of_thread[other];
    return sum;
  }
  LOCKSTEP_DEVICE std::uint32_t total() const { return before(kBlockThreads); }
};

// How many segments begin in each tile.
struct CountSegments {
  using Shared = RunningCount;

  KeyedPositions sorted;
  std::uint32_t* begun = nullptr;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return sorted.tiles(); }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& counts, size_t tile) const {
    counts.take(block, [&](unsigned thread) { return sorted.segments_begun(tile, thread); });
    block.each([&](unsigned thread) {
      if (thread == 0) begun[tile] = counts.total();
    });
  }
};

// Writes every result.
struct NumberSegments {
  struct Shared {
    RunningCount earlier_tiles;
    RunningCount this_tile;
  };

  kernel::SortIds args;
  KeyedPositions sorted;
  const std::uint32_t* begun = nullptr;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return sorted.tiles(); }

  LOCKSTEP_DEVICE std::uint16_t lane_of(size_t position) const {
    const auto is_over = [&](size_t run) { return args.runs[run].end <= position; };
    return args.runs[bisect(0, args.run_count - 1, is_over)].lane;
  }

  // `segments` have begun before the first place.
  LOCKSTEP_DEVICE void write(size_t first, std::uint32_t segments) const {
    for (size_t place = first; place < first + kIdsPerThread && place < args.count; ++place) {
      const std::uint32_t position = sorted.positions[place];
      if (sorted.begins_segment(place)) {
        args.segment_ids[segments] = args.ids[position];
        args.offsets[segments++] = static_cast<std::uint32_t>(place);
      }
      args.index[position] = segments - 1;
      args.order[place] = position;
      args.lanes[place] = lane_of(position);
      if (place + 1 < args.count) continue;
      *args.segment_count = segments;
      args.offsets[segments] = static_cast<std::uint32_t>(args.count);
    }
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    shared.earlier_tiles.take(block, [&](unsigned thread) {
      std::uint32_t sum = 0;
      for (size_t earlier = thread; earlier < tile; earlier += kBlockThreads) sum += begun[earlier];
      return sum;
    });
    shared.this_tile.take(block, [&](unsigned thread) { return sorted.segments_begun(tile, thread); });
    block.each([&](unsigned thread) {
      write(tile * kIdsPerTile + size_t{thread} * kIdsPerThread,
            shared.earlier_tiles.total() + shared.this_tile.before(thread));
    });
  }
};

}  // namespace lockstep::gpu
