#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ops/graph/feed.h"
#include "ops/graph/graph.h"
#include "ops/kernels/kernels.h"

namespace lockstep::ir {

// Some of a node's first 32 inputs and outputs, as a bit for each.
struct Operands {
  std::uint32_t inputs = 0;
  std::uint32_t outputs = 0;

  bool has_input(size_t i) const { return i < 32 && (inputs >> i & 1U) != 0; }
  bool has_output(size_t i) const { return i < 32 && (outputs >> i & 1U) != 0; }
};

template <class... Places>
constexpr std::uint32_t bits(Places... places) {
  return ((1U << places) | ...);
}

// The facts about an op that passes and plans go by.
struct Traits {
  static constexpr size_t kEachElement = SIZE_MAX;

  // Its kernel needs the rows of these matrices to lie end to end.
  Operands packed;
  // Its kernel can read or write these in bf16.
  Operands narrow;
  // Only its products read these inputs, which so lose nothing by being rounded first.
  std::uint32_t factors = 0;
  // Its kernel can also write its last output but one in bf16, as its last.
  bool can_round_sum = false;
  // Its kernel writes over these inputs.
  std::uint32_t overwrites = 0;
  // And over these, if they are in bf16.
  std::uint32_t overwrites_narrow = 0;
  // Its first output takes the place of this input, which it overwrites.
  std::optional<size_t> in_place;
  // Its output is its input's columns from this one on, so it need not run if the two can share memory.
  std::optional<size_t> view;
  // Its output is its inputs side by side, so those that are written there need no copy.
  bool joins = false;
  bool differentiable = true;
  // Cut its inputs and its output into this many equal parts: each part of the output reads only the same
  // part of each input. Shared inputs do not count.
  size_t parts = 1;
};

// `batch` matrix multiplications of [rows, depth] by [depth, columns].
struct Multiplication {
  // Which of a processor's rates it runs at. After a ReLU, a CPU skips the zeros.
  enum class Kind : std::uint8_t { kDense, kRectified, kAttention };

  std::uint64_t batch = 1;
  std::uint64_t rows = 1;
  std::uint64_t depth = 1;
  std::uint64_t columns = 1;
  Kind kind = Kind::kDense;

  std::uint64_t flops() const { return 2 * batch * rows * depth * columns; }
};

// The lanes that one pass through a graph covers.
struct LaneRange {
  size_t lanes = 1;
  size_t lane_rows = 1;
  const Feed* feed = nullptr;
  size_t first_row = 0;  // In the feed.
  size_t samples = 0;    // The rows before the padding.
  bool training = false;
  Precision precision = Precision::kFp32;
  const LaneFeed* lane = nullptr;  // Only if the model runs a lane at a time.
  // Set for a node of a ragged level. The rows and the samples above are then the lane's positions.
  const SequenceFeed* sequence = nullptr;

  // The first row in the feed's arrays that have no padding.
  size_t first_sample() const { return sequence != nullptr ? first_row : std::min(first_row, feed->samples); }
  // The range as the nodes of a ragged level see it. A lane with no position gets a row of padding. Products
  // are in fp32, since a matrix unit's library is pinned to shapes that are known beforehand.
  LaneRange over_positions(const SequenceFeed& of) const {
    const size_t count = of.starts.back();
    return {1,  std::max<size_t>(count, 1), feed, of.first_position, count, training, Precision::kFp32, lane,
            &of};
  }

  // How many rows the matrix of a value has.
  size_t rows_of(Level level) const {
    return level == Level::kShared ? 1 : lanes * (level == Level::kLane ? 1 : lane_rows);
  }
};

// What an op is given to run. A value is a matrix with a row for each lane or sample, and an absent one has
// null data.
struct Launch {
  Kernels& kernels;
  const LaneRange& range;
  std::span<const Matrix> x;
  std::span<const Matrix> y;
  Operands narrow;                  // Those that lie in bf16.
  const void* constants = nullptr;  // Op::constants(), in the device's memory.
};

// A node, as its gradient rule sees it.
struct Derivation {
  Values x;
  Values y;
  Values dy;                 // Absent for an output that the loss does not depend on.
  std::vector<bool> wanted;  // By input.
};

// What a node does. The function that adds the node is its shape rule. Ops never change, so graphs share
// them.
class Op {
 public:
  virtual ~Op() = default;

  // Adds nodes for the gradient of each wanted input. One that is absent or left off the end is zero.
  virtual Values gradients(const Derivation& node) const;
  virtual void run(const Launch& launch) const = 0;

  // Adds simpler nodes that define its first output, if it has such a definition.
  virtual Value decompose(const Values& /*inputs*/) const { return {}; }
  // If not, it is always replaced by decompose().
  virtual bool has_kernel() const { return true; }

  virtual Traits traits() const { return {}; }
  // For one lane or sample.
  virtual std::vector<Multiplication> multiplications() const { return {}; }
  // What to keep on the device for launches of up to this size.
  virtual Bytes constants(const LaneRange& /*largest*/) const { return {}; }
};

// Adds a node with one output to the graph of its first input.
template <class Kind>
Value emit(Kind op, const Values& inputs, ValueType type) {
  return inputs[0].graph().add(std::make_shared<Kind>(std::move(op)), inputs, {std::move(type)})[0];
}

}  // namespace lockstep::ir
