#pragma once

#include "devices/device.h"

// For calls from a program that uses CUDA itself. A `gpu` comes from open_cuda().
namespace lockstep {

// When it ends, the thread's current GPU is again the one that it was.
class KeptCudaDevice {
 public:
  KeptCudaDevice();
  KeptCudaDevice(const KeptCudaDevice&) = delete;
  KeptCudaDevice& operator=(const KeptCudaDevice&) = delete;
  ~KeptCudaDevice();

 private:
  [[maybe_unused]] int ordinal_ = -1;
};

// Whether its kernels can use this address, whoever allocated it.
bool is_in_memory_of(Device& gpu, const void* address);
// The program's own streams too.
void wait_for_all_streams(Device& gpu);

}  // namespace lockstep
