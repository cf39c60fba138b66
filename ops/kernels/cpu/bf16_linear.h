#pragma once

#include "ops/kernels/layer_kernels.h"

// A layer's products in bf16, through oneDNN. Its bits depend on how a product is cut up, so the cuts follow
// from a lane's shape alone.
namespace lockstep::cpu::bf16 {

std::size_t packed_bytes(const kernel::LinearShape& shape);
void pack_weights(const kernel::LinearWeights& weights);
void linear(const kernel::Linear& args);
void linear_backward(const kernel::LinearBackward& args);

}  // namespace lockstep::cpu::bf16
