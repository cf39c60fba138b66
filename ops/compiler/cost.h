#pragma once

#include <cstdint>
#include <functional>

#include "ops/graph/op.h"

// What a graph costs, for `lockstep plan` and for a mesh's roofline alike. Figures are for one lane.
namespace lockstep::ir {

struct Work {
  double product_flops = 0;
  double rectified_flops = 0;  // Of products with an operand that has been through a ReLU.
  double attention_flops = 0;
  double activation_bytes = 0;  // Read and written.
  double weight_bytes = 0;      // The same, of weights and their gradients.

  double flops() const { return product_flops + rectified_flops + attention_flops; }
  double bytes() const { return activation_bytes + weight_bytes; }
  Work& operator+=(const Work& other);
};

size_t element_bytes(ElementType element);

// What is shared is computed once a step, not for each lane, and so counts for nothing.
Work work_of(const Graph& graph, const Node& node, size_t lane_rows);

// The most bytes that are live at once, if each value is freed after its last reader and the inputs come
// first. A block counts as one operation, and as a graph of its own.
std::uint64_t peak_bytes(const Graph& graph, const std::function<std::uint64_t(ValueId)>& bytes_of);

}  // namespace lockstep::ir
