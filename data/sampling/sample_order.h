#pragma once

#include <cstdint>
#include <vector>

namespace lockstep::data::sampling {

// The order in which each epoch visits the samples: a pure function, so any worker can find any lane.
struct SampleOrder {
  // Blocks are shuffled, and then the samples within a window of blocks.
  static constexpr std::uint64_t kBlockSamples = 1024;
  static constexpr std::uint64_t kMostWindowBlocks = 1024;

  std::uint64_t samples = 0;
  std::uint64_t seed = 0;
  bool shuffle = true;

  // The numbers of the samples at positions [first, first + count) of an epoch.
  std::vector<std::uint64_t> at(std::uint64_t epoch, std::uint64_t first, std::uint64_t count) const;
  // For Samples::read_for_training(). A text that was always cut alike would show each byte at one position.
  std::uint64_t turn(std::uint64_t epoch) const;
};

// The numbers of up to `most` of `samples` samples, from all over them.
std::vector<std::uint64_t> evenly_spread(std::uint64_t samples, std::uint64_t most);

}  // namespace lockstep::data::sampling
