#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ops/graph/layer.h"
#include "ops/graph/op.h"
#include "ops/graph/weights.h"

namespace lockstep {

inline constexpr std::size_t kMaxLayers = 1000;

// What the last layer's scores are held against.
struct Head {
  kernel::Objective objective = kernel::Objective::kLogistic;
  std::vector<float> start;  // The best constant answer, a score for each output; the last bias starts there.
  std::size_t positions = 1;  // How many answers a sample has.
};

struct Node {
  std::unique_ptr<Op> op;
  std::vector<std::size_t> inputs;  // Earlier nodes.
  bool learns = false;           // Whether it, or a node upstream, has weights: only then has it a gradient.
  std::size_t first_weight = 0;  // The dense weights from here on are its own and later nodes'.
  std::string name;              // Of its first layer.
};

// A model: checked layers, with those that share a kernel fused. The last node gives the scores.
struct Graph {
  std::vector<Node> nodes;
  WeightLayout weights;
  kernel::Objective objective = kernel::Objective::kLogistic;
  std::size_t positions = 1;

  std::size_t outputs() const { return nodes.back().op->shape().width(); }
  // Of one sample's forward pass.
  double flops() const;
};

// Throws bad_input at the layer that is wrong.
Graph build_graph(const std::vector<Layer>& layers, const Features& features, const Head& head,
                  std::uint64_t seed);

}  // namespace lockstep
