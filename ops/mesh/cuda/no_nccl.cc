#include "ops/mesh/carrier.h"

namespace lockstep {

std::shared_ptr<Nccl> load_nccl() {
  throw bad_input({}, "this build of Lockstep has no NCCL",
                  "build with nvcc on the PATH and nccl.h installed");
}

}  // namespace lockstep
