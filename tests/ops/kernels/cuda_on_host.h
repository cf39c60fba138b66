#pragma once

#include <memory>

#include "ops/kernels/cuda/queue.h"
#include "ops/kernels/kernels.h"

namespace lockstep::testing {

// What stands in for CUDA graphs.
struct HostReplays {
  bool can_be_made = true;
  bool can_change = true;
  std::size_t made = 0;
  std::size_t tasks = 0;  // Of the last one made.
  std::size_t changes = 0;
  std::size_t launches = 0;
};

// Runs a kernel's grid as loops. The order of its threads and the number of its blocks change with `turn`.
void run_on_host(const gpu::Launch& launch, unsigned turn);
// An element of a product with its addend and its bias, as cuBLASLt's manual gives it.
float with_epilogue(const gpu::Product& product, std::size_t index, std::size_t row, float sum);
// What CUB does on a GPU.
void sort_on_host(const gpu::KeySort& sort);

// The host's memory, used as a GPU's is, so that launches can be held back. No block is freed until it ends.
std::shared_ptr<Device> following_device();

// The CUDA back end with loops in place of the GPU: the same kernel bodies, grids and product layouts.
std::shared_ptr<Kernels> cuda_kernels_on_host(
    const std::shared_ptr<Device>& device = open_cpu(),
    std::shared_ptr<HostReplays> replays = std::make_shared<HostReplays>());

}  // namespace lockstep::testing
