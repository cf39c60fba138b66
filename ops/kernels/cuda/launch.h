#pragma once

#include <cuda_runtime_api.h>

#include "ops/kernels/cuda/queue.h"

namespace lockstep::gpu {

// A launch in CUDA's terms. Its one argument lies within the Launch.
struct KernelCall {
  void* function = nullptr;
  unsigned blocks = 0;
  unsigned shared_bytes = 0;
  void* argument = nullptr;
};

// For the calling thread's GPU.
cudaError_t describe_launch(const Launch& launch, unsigned most_blocks, KernelCall& call);

// With null scratch, it only sets the bytes that the sort needs.
cudaError_t sort_keys(KeySort& sort, cudaStream_t stream);

}  // namespace lockstep::gpu
