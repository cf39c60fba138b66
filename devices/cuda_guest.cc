#include "devices/cuda_guest.h"

#include "devices/cuda_device.h"

namespace lockstep {

KeptCudaDevice::KeptCudaDevice() {
  if (cudaGetDevice(&ordinal_) != cudaSuccess) ordinal_ = -1;
}

KeptCudaDevice::~KeptCudaDevice() {
  if (ordinal_ >= 0) cudaSetDevice(ordinal_);
}

bool is_in_memory_of(Device& gpu, const void* address) {
  dynamic_cast<CudaDevice&>(gpu).enter();
  int ordinal = 0;
  check_cuda(cudaGetDevice(&ordinal), "name the GPU");
  cudaPointerAttributes memory{};
  check_cuda(cudaPointerGetAttributes(&memory, address), "describe an address");
  return memory.type == cudaMemoryTypeManaged ||
         (memory.type == cudaMemoryTypeDevice && memory.device == ordinal);
}

void wait_for_all_streams(Device& gpu) {
  dynamic_cast<CudaDevice&>(gpu).enter();
  check_cuda(cudaDeviceSynchronize(), "finish its work");
}

}  // namespace lockstep
