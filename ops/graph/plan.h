#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ops/graph/graph.h"

namespace lockstep {

enum class Purpose : std::uint8_t { kTraining, kPrediction };

// Where a matrix lies in a workspace of any number of rows.
struct Slot {
  std::size_t block = 0;  // Floats of a row that earlier blocks take.
  std::size_t stride = 0;
  std::size_t column = 0;
  std::size_t width = 0;
  bool narrow = false;  // See kernel::Narrow.

  Matrix in(float* workspace, std::size_t rows) const {
    return {workspace + block * rows + column, rows, width, stride};
  }
};

struct NodePlan {
  Slot value;
  Slot saved;
  std::vector<std::optional<Slot>> input_gradients;
  // One from each reader, summed into the first in this order. Empty if the node has no backward pass.
  std::vector<Slot> gradients;

  // The node whose value it adds to its own, and the node that stands for that sum.
  struct Residual {
    std::size_t other = 0;
    std::size_t sum = 0;
  };
  std::optional<Residual> residual;
  bool is_summed_by_input = false;
  bool adds_to_input_gradient = false;
};

// Every buffer of a pass through a graph, laid out ahead. Buffers whose lives do not overlap share memory.
struct Plan {
  std::vector<NodePlan> nodes;
  std::size_t floats_per_row = 0;
  // The nodes in the order of the forward pass. Those of one wave may run side by side, in either pass.
  std::vector<std::vector<std::size_t>> waves;
};

// Ways to spare a device's memory traffic. Neither changes a sum's order.
struct Savings {
  bool narrow = false;  // What passes from an op that can write bf16 to ops that would round it lies in bf16.
  bool residuals = false;  // Ops that can do so add their result, or their input's gradient, to another.
};

Plan make_plan(const Graph& graph, Purpose purpose, Savings savings = {});

}  // namespace lockstep
