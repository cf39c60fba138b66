#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/layers/layer.h"
#include "ops/model/model_graph.h"

namespace lockstep {

// What a model's scores are held against.
struct Head {
  struct LearningTask {
    kernel::Objective objective = kernel::Objective::kLogistic;
    std::size_t width = 1;
  };

  kernel::Objective objective = kernel::Objective::kLogistic;
  std::vector<float> start;  // The best constant answer, a score for each output; the last bias starts there.
  std::size_t positions = 1;        // How many answers a sample has.
  bool is_of_tokens = false;        // Then there are many classes, and a position may lack a label.
  std::vector<LearningTask> tasks;  // If there are several. Their scores lie side by side.
  // For the next item of an event log: the column of the items so far. Such a head has no labels.
  std::optional<std::uint32_t> items;
  bool learns_at_each_position = false;  // Otherwise only the item after a sample's last is learnt.
};

// Throws bad_input at the layer that is wrong.
ModelGraph build_model(const std::vector<Layer>& layers, const Features& features, const Head& head,
                       std::uint64_t seed);

}  // namespace lockstep
