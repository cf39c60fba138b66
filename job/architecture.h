#pragma once

#include <optional>

#include "job/model_spec.h"

namespace lockstep {

// The kind and the sizes of a model whose layers are those of a gpt or a llama.
std::optional<ModelSettings> architecture_of(const ModelSpec& model);

// Gives a language model those of its model.init, where the job leaves them open, and then the usual ones.
// Throws if the job contradicts a pretrained model.
void follow_architecture(const std::optional<ModelSpec>& earlier, Job& job);

}  // namespace lockstep
