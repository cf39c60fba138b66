#pragma once

#include "ops/kernels/cuda/launcher.h"

// A linear layer on the GPU. In fp32 the products read their factors where they are. In tf32 and bf16 they
// read rounded copies, whose rows are aligned as the tensor cores' fastest kernels want, unless a factor is
// narrow already.
namespace lockstep::gpu {

size_t packed_bytes(const kernel::LinearShape& shape);
void pack_weights(const Launcher& gpu, const kernel::LinearWeights& weights);
void linear(const Launcher& gpu, const kernel::Linear& args);
void linear_backward(const Launcher& gpu, const kernel::LinearBackward& args);
void batched_product(const Launcher& gpu, const kernel::BatchedProduct& args);

}  // namespace lockstep::gpu
