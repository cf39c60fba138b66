#pragma once

#include "ops/kernels/layer_kernels.h"

// Linear layers, cut into tiles whose bounds depend on one lane's shape alone.
namespace lockstep::cpu {

std::size_t packed_bytes(const kernel::LinearShape& shape);
void pack_weights(const kernel::LinearWeights& weights);
void linear(const kernel::Linear& args);
void linear_backward(const kernel::LinearBackward& args);

}  // namespace lockstep::cpu
