#pragma once

#include <cstdint>
#include <vector>

#include "ops/layers/layer.h"
#include "ops/model/model_graph.h"

namespace lockstep {

// What a model's scores are held against.
struct Head {
  kernel::Objective objective = kernel::Objective::kLogistic;
  std::vector<float> start;  // The best constant answer, a score for each output; the last bias starts there.
  std::size_t positions = 1;  // How many answers a sample has.
};

// Throws bad_input at the layer that is wrong.
ModelGraph build_model(const std::vector<Layer>& layers, const Features& features, const Head& head,
                       std::uint64_t seed);

}  // namespace lockstep
