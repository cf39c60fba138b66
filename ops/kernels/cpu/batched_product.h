#pragma once

#include "ops/kernels/layer_kernels.h"

namespace lockstep::cpu {

void batched_product(const kernel::BatchedProduct& args);

}  // namespace lockstep::cpu
