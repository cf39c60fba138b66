#pragma once

#include <functional>

#include "ops/compiler/plan.h"
#include "ops/model/program.h"

namespace lockstep {

// What a model is compiled for.
struct Target {
  Purpose purpose = Purpose::kTraining;
  std::size_t lane_rows = 1;
  Precision precision = Precision::kFp32;
  bool stores_bf16 = false;
  bool adds_residuals = false;
  bool has_one_stream = false;
  std::function<std::size_t(const kernel::LinearShape&)> packed_bytes;  // Empty for a plan that will not run.

  static Target on(Kernels& kernels, Purpose purpose, std::size_t lane_rows, Precision wanted);
};

// For training, the plan's results are the loss, and then a gradient for each parameter and table. For
// prediction, they are the scores and the named outputs, and for measuring, the model's token_loss.
ir::Plan compile(const ModelGraph& model, const Target& target);

}  // namespace lockstep
