#pragma once

#include <string_view>
#include <vector>

#include "ops/fused/fused.h"
#include "ops/layers/declaration.h"
#include "ops/primitives/primitives.h"

namespace lockstep::layers {

// An op that a layer can name, and the function that adds its nodes.
struct LayerKind {
  enum class Role : std::uint8_t {
    kPlain,
    kSource,  // It has no input, and so does not read the layer before.
    kLoss,    // Its function gives a term of each sample's loss. Later layers see its input in its place.
    kScores,  // As the last layer, it leaves training to the losses that are listed.
    kOutput,  // Its function gives one of the model's named outputs.
  };

  std::string_view name;
  Value (*add)(Declaration&);
  Role role = Role::kPlain;
};

std::vector<LayerKind> input_layers();
std::vector<LayerKind> dense_layers();
std::vector<LayerKind> elementwise_layers();
std::vector<LayerKind> shape_layers();
std::vector<LayerKind> reduction_layers();
std::vector<LayerKind> sequence_layers();
std::vector<LayerKind> result_layers();

}  // namespace lockstep::layers
