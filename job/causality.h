#pragma once

#include "job/model_spec.h"

namespace lockstep {

// In a text, each position's label is the next position's input. This makes attention causal where the layer
// does not say, and throws if any position's scores could still depend on a later byte.
void make_causal(ModelSpec& model);

}  // namespace lockstep
