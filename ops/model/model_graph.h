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
// With streamed weights, each parameter has two in place of the first two.
constexpr std::size_t weight_buffer(std::size_t parameter) { return kLossesBuffer + 1 + 2 * parameter; }
constexpr std::size_t gradient_buffer(std::size_t parameter) { return weight_buffer(parameter) + 1; }

// A model, as a graph from its weights and a batch to its loss and its outputs.
struct ModelGraph {
  // The places among the graph's results. The named outputs follow the scores.
  static constexpr std::size_t kLoss = 0;
  static constexpr std::size_t kScores = 1;

  struct LayerShape {
    std::string name;
    std::string op;
    std::vector<std::size_t> shape;   // Of one sample's value.
    bool is_ragged = false;           // Then the shape is that of one position's.
    std::vector<std::size_t> inputs;  // Earlier layers.
    IdList columns;  // Of the data, if it reads any: one for each of its vectors, or of its numbers.
    std::size_t parameters_end = 0;  // Its own parameters follow those of the layer before.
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
  // In a model of tokens, the value that is the scores' cross-entropy, whatever its loss is.
  std::optional<std::size_t> token_loss;
  std::size_t cache_floats = 0;  // Of a model that continues a text; see Feed::cache.

  // These two save memory, and change no bit.
  bool recomputes = false;  // The backward pass computes most activations again.
  bool streams = false;     // It runs in legs, each of which is handed the weights that it reads.

  // How many scores a sample has.
  std::size_t outputs() const;
  // Of one sample's forward pass.
  double flops() const;
};

}  // namespace lockstep
