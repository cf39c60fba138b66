#include "ops/kernels/kernels.h"

namespace lockstep {

std::shared_ptr<Kernels> cuda_kernels(const std::shared_ptr<Device>& /*gpu*/) {
  throw failure("this build of Lockstep has no CUDA back end");
}

}  // namespace lockstep
