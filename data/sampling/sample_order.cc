#include "data/sampling/sample_order.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "data/sampling/permutation.h"
#include "devices/thread_pool.h"

namespace lockstep::data::sampling {

std::vector<std::uint64_t> SampleOrder::at(std::uint64_t epoch, std::uint64_t first,
                                           std::uint64_t count) const {
  require(first <= samples && count <= samples - first, "positions lie within the epoch");
  std::vector<std::uint64_t> order(count);
  std::iota(order.begin(), order.end(), first);
  if (!shuffle || count == 0) return order;

  // Windows are about equal, so that the last one is mixed as well as the rest. A short last block stays
  // last.
  const std::uint64_t blocks = ceil_div(samples, kBlockSamples);
  const std::uint64_t window_samples = ceil_div(blocks, ceil_div(blocks, kMostWindowBlocks)) * kBlockSamples;
  const std::uint64_t moved_blocks = samples > window_samples ? samples / kBlockSamples : 0;
  const Permutation block_order(std::max<std::uint64_t>(moved_blocks, 1),
                                numeric::stream_key(seed, "shuffle/blocks"), epoch);
  constexpr std::size_t kPositionsPerTask = 1024;
  parallel_blocks(count, kPositionsPerTask, [&](std::size_t done, std::size_t end) {
    while (done < end) {
      const std::uint64_t window = order[done] / window_samples;
      const std::uint64_t start = window * window_samples;
      const std::uint64_t size = std::min(window_samples, samples - start);
      const Permutation within(size, numeric::stream_key(seed, "shuffle/samples"), epoch,
                               static_cast<std::uint32_t>(window));
      for (; done < end && order[done] < start + size; ++done) {
        const std::uint64_t place = start + within(order[done] - start);
        const std::uint64_t block = place / kBlockSamples;
        order[done] =
            block < moved_blocks ? block_order(block) * kBlockSamples + place % kBlockSamples : place;
      }
    }
  });
  return order;
}

std::uint64_t SampleOrder::turn(std::uint64_t epoch) const {
  return shuffle ? numeric::philox(numeric::stream_key(seed, "shuffle/turn"), 0, 0, epoch).word[0] : 0;
}

// One from each stretch, and not always its first, since the rows may repeat a pattern.
std::vector<std::uint64_t> evenly_spread(std::uint64_t samples, std::uint64_t most) {
  std::vector<std::uint64_t> numbers(std::min(samples, most));
  for (std::uint64_t i = 0; i < numbers.size(); ++i)
    numbers[i] = i * samples / numbers.size() + scatter(i) % (samples / numbers.size());
  return numbers;
}

}  // namespace lockstep::data::sampling
