#pragma once

#include <cstddef>
#include <vector>

#include "ops/model/model_graph.h"

namespace lockstep {

namespace ir {
struct Plan;
}

// A run of a plan's waves, with the parameters that it touches, by their numbers and in order.
struct Leg {
  std::size_t first_wave = 0;
  std::size_t end_wave = 0;
  std::vector<std::size_t> reads;
  std::vector<std::size_t> begins;    // It is the first to write their gradients,
  std::vector<std::size_t> finishes;  // or the last.
};

// Each leg has few enough weights to fetch while another runs. A model that does not stream has one leg,
// which lists no parameter.
std::vector<Leg> legs_of(const ir::Plan& plan, const WeightLayout& layout);

// What one lane of a plan holds at most: its workspace and its gradients.
std::size_t lane_floats(const ir::Plan& plan, const ModelGraph& model);

// The most weights that a leg and the next read between them.
std::size_t weights_in_hand(const ir::Plan& plan, const WeightLayout& layout);

}  // namespace lockstep
