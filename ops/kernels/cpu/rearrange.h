#pragma once

#include "ops/kernels/layer_kernels.h"

namespace lockstep::cpu {

void rearrange(const kernel::Rearrange& args);

}  // namespace lockstep::cpu
