#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ops/kernels/layer_kernels.h"

namespace lockstep {

// Which floats go where in one collective, on any kind of device. The first moves are made, then some ranks
// fold what they have received, then the last moves are made. Ranks count within the collective's group.
//
// A fold is the trainer's lane tree over the ranks: (0 + 1) + (2 + 3) and so on, skipping what is absent.
// So a result depends neither on which rank folds an element, nor on how the floats travel.
struct MoveSchedule {
  enum class Buffer : std::uint8_t { kInput, kOutput, kScratch };

  struct Place {
    std::uint32_t rank = 0;
    Buffer buffer = Buffer::kInput;
    std::size_t offset = 0;
  };
  struct Move {
    Place from;
    Place to;
    std::size_t count = 0;
  };

  std::size_t ranks = 0;
  std::vector<Move> first;
  // For each of the first ranks: its scratch has a row this wide from every rank, and folds into the first.
  std::vector<std::size_t> fold_widths;
  kernel::Operator fold = kernel::Operator::kAdd;
  std::vector<Move> last;
  std::vector<Move> zeros;  // Only their targets count.

  // `count` is the size of a rank's input.
  static MoveSchedule all_reduce(std::size_t ranks, std::size_t count, kernel::Operator op);
  // Only `root` has an output.
  static MoveSchedule sum_to(std::size_t ranks, std::size_t count, std::size_t root);
  // Only `root` has an input, and only the others have outputs.
  static MoveSchedule broadcast(std::size_t ranks, std::size_t count, std::size_t root);
  // Every output is the inputs end to end.
  static MoveSchedule all_gather(std::size_t ranks, std::size_t count);
  // An input is a piece for each rank. Output r is the sum of the pieces for r, or those pieces end to end.
  static MoveSchedule reduce_scatter(std::size_t ranks, std::size_t count);
  static MoveSchedule all_to_all(std::size_t ranks, std::size_t count);
  // From the first of each pair to the second. A rank that is sent nothing gets zeros.
  static MoveSchedule permute(std::size_t ranks, std::size_t count,
                              std::span<const std::pair<std::size_t, std::size_t>> pairs);
};

}  // namespace lockstep
