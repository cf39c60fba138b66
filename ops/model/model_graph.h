#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/graph/weights.h"

namespace lockstep {

namespace ir {
class Graph;
}

// The buffers that a model's graph is given.
inline constexpr std::size_t kWeightsBuffer = 0;
inline constexpr std::size_t kGradientsBuffer = 1;  // A row as long as the weights for each lane.
inline constexpr std::size_t kLossesBuffer = 2;

// A model, as a graph from its weights and a batch to its loss and its outputs.
struct ModelGraph {
  // The places among the graph's results. The named outputs follow the scores.
  static constexpr std::size_t kLoss = 0;
  static constexpr std::size_t kScores = 1;

  struct LayerShape {
    std::string name;
    std::string op;
    std::vector<std::size_t> shape;  // Of one sample's value.
    bool is_ragged = false;          // Then the shape is that of one position's.
  };
  struct Output {
    std::string name;
    std::size_t width = 0;
  };

  std::shared_ptr<const ir::Graph> graph;
  WeightLayout weights;
  std::vector<LayerShape> layers;  // The nodes' labels number these.
  std::vector<Output> named_outputs;
  std::size_t positions = 1;  // How many answers a sample has.
  std::size_t longest = 1;    // The most positions of a ragged sequence.
  // It has ragged values, or a table with several lists of ids, so its feed needs Feed::lanes.
  bool runs_lane_by_lane = false;
  // In a model of the next item, the table of the items. An item's score is its row times the model's scores.
  std::optional<std::size_t> item_table;

  // How many scores a sample has.
  std::size_t outputs() const;
  // Of one sample's forward pass.
  double flops() const;
};

}  // namespace lockstep
