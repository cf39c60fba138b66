#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

namespace lockstep::testing {

// Stands in for the CUDA runtime, as its laziest legal form: work runs only when somebody waits for it. A
// call on the stream fails unless the thread has selected the stream's GPU.
struct FakeCuda {
  cudaError_t start_status = cudaSuccess;
  int driver_version = CUDART_VERSION;
  int architecture = 9;
  int gpus = 2;
  int multiprocessors = 2;
  cudaError_t fault = cudaSuccess;  // What waiting for work returns.
  std::chrono::milliseconds least_wait{};

  std::size_t memory_bytes = std::size_t{256} << 20U;
  std::size_t used_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t allocations = 0;
  bool profiling = false;
};

inline FakeCuda fake_cuda;

// Lists a call in the file FAKE_CALLS, if that is set: the process, what was done, and how many bytes it
// moved.
void note_call(std::string_view what, std::size_t bytes = 0);

// Adds work that holds up the stream until it returns true. No two pieces of work run at once.
cudaError_t issue_on_fake_stream(cudaStream_t stream, const std::function<bool()>& work);
// Removes the work that has not run, and returns it, as the end of a capture does.
std::vector<std::function<bool()>> take_from_fake_stream(cudaStream_t stream);

}  // namespace lockstep::testing
