// Sets the fake CUDA runtime up, before the program's main() runs.

#include <cublasLt.h>

#include <fstream>
#include <string>

#include "tests/devices/fake_cuda_runtime.h"
#include "tests/fake_gpu/faults.h"

namespace lockstep::testing {

bool has_argument(std::string_view wanted) {
  std::ifstream arguments("/proc/self/cmdline");
  for (std::string word; std::getline(arguments, word, '\0');) {
    if (word == wanted) return true;
  }
  return false;
}

namespace {

[[gnu::constructor]] void set_up_machine() {
  cublasLtGetVersion();  // The linker would drop a library that nothing calls.
  fake_cuda.gpus = has_fault("second-gpu") ? 2 : 1;
  fake_cuda.memory_bytes = std::size_t{has_fault("little-memory") ? 64U : 1024U} << 20U;
  if (has_fault("slow")) fake_cuda.least_wait = std::chrono::milliseconds(20);
  if (has_fault("old-gpu")) fake_cuda.architecture = 7;
  if (has_fault("more-multiprocessors")) fake_cuda.multiprocessors = 3;
  if (has_fault("old-driver")) {
    fake_cuda.start_status = cudaErrorInsufficientDriver;
    fake_cuda.driver_version = 11040;
  }
  if (has_fault("full-for-workers") && has_argument("--member")) fake_cuda.memory_bytes = 0;
}

}  // namespace
}  // namespace lockstep::testing
