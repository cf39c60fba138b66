#pragma once

#include <memory>

#include "ops/kernels/kernels.h"

namespace lockstep::testing {

// The CUDA back end's kernels, run on the host, over memory that is fenced as a GPU's is: code outside a
// kernel or a copy that touches it faults, and a kernel or a copy that is given host memory throws. Use it
// from one thread.
std::shared_ptr<Kernels> fenced_cuda_kernels();

}  // namespace lockstep::testing
