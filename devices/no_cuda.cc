#include "devices/cuda_guest.h"
#include "devices/device.h"

namespace lockstep {

int cuda_device_count() { return 0; }

std::shared_ptr<Device> open_cuda(int /*ordinal*/) {
  throw bad_input({}, "this build of Lockstep has no CUDA back end",
                  "build with nvcc on the PATH, or set cluster.device = \"cpu\"");
}

KeptCudaDevice::KeptCudaDevice() = default;
KeptCudaDevice::~KeptCudaDevice() {}  // NOLINT(modernize-use-equals-default): with CUDA it is not trivial.
bool is_in_memory_of(Device& /*gpu*/, const void* /*address*/) { return false; }
void wait_for_all_streams(Device& /*gpu*/) {}

}  // namespace lockstep
