#pragma once

#include <string>
#include <vector>

#include "job/job.h"
#include "ops/graph/weights.h"

namespace lockstep::hub {

// One of Hugging Face's tensors, and the rows of a parameter that it holds.
struct Tensor {
  std::string name;
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t width = 1;
  bool is_matrix = true;
  bool is_transposed = false;  // As GPT-2's linear layers are.

  std::vector<std::size_t> shape() const;
};

// Those that make up a parameter of a gpt or a llama, in order.
std::vector<Tensor> tensors_of(const Parameter& parameter, const ModelSettings& model);

// What the names begin with, all but the head's, unless the model was saved without a head.
inline const char* body_prefix(ModelKind kind) { return kind == ModelKind::kGpt ? "transformer." : "model."; }

}  // namespace lockstep::hub
