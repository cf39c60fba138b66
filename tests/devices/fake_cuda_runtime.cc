#include "tests/devices/fake_cuda_runtime.h"

#include <unistd.h>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "base/arithmetic.h"

struct CUstream_st {
  int gpu = 0;
  std::vector<std::function<bool()>> work;
  size_t done = 0;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t position = 0;
};

namespace {

using lockstep::testing::fake_cuda;
using lockstep::testing::note_call;

std::mutex mutex;
std::map<void*, size_t> block_sizes;
std::set<cudaStream_t> streams;
thread_local int current_gpu = 0;

cudaError_t issue(cudaStream_t stream, const std::function<void()>& work) {
  return lockstep::testing::issue_on_fake_stream(stream, [work] {
    work();
    return true;
  });
}

// False if some work before `position` is held up. The caller has the mutex.
bool advance(cudaStream_t stream, size_t position) {
  for (; stream->done < position && stream->done < stream->work.size(); ++stream->done) {
    if (!stream->work[stream->done]()) return false;
  }
  return true;
}

cudaError_t query(cudaStream_t stream, size_t position) {
  const std::scoped_lock lock(mutex);
  return advance(stream, position) ? fake_cuda.fault : cudaErrorNotReady;
}

cudaError_t wait(cudaStream_t stream, size_t position) {
  std::this_thread::sleep_for(fake_cuda.least_wait);
  note_call("wait");
  cudaError_t status = query(stream, position);
  while (status == cudaErrorNotReady) status = query(stream, position);
  return status;
}

cudaError_t allocate(void** block, size_t size, size_t& used, size_t limit) {
  const std::scoped_lock lock(mutex);
  if (used + size > limit) return cudaErrorMemoryAllocation;
  *block = std::aligned_alloc(256, lockstep::round_up(size, 256));
  used += block_sizes[*block] = size;
  ++fake_cuda.allocations;
  note_call("allocate", size);
  return cudaSuccess;
}

cudaError_t release(void* block, size_t& used) {
  const std::scoped_lock lock(mutex);
  used -= block_sizes.extract(block).mapped();
  std::free(block);
  return cudaSuccess;
}

}  // namespace

void lockstep::testing::note_call(std::string_view what, size_t bytes) {
  static const char* const kFile = std::getenv("FAKE_CALLS");
  if (kFile != nullptr)
    std::ofstream(kFile, std::ios::app) << getpid() << ' ' << what << ' ' << bytes << '\n';
}

cudaError_t lockstep::testing::issue_on_fake_stream(cudaStream_t stream, const std::function<bool()>& work) {
  const std::scoped_lock lock(mutex);
  if (stream->gpu != current_gpu) return cudaErrorInvalidResourceHandle;
  stream->work.push_back(work);
  return cudaSuccess;
}

std::vector<std::function<bool()>> lockstep::testing::take_from_fake_stream(cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  std::vector<std::function<bool()>> taken(stream->work.begin() + static_cast<std::ptrdiff_t>(stream->done),
                                           stream->work.end());
  stream->work.resize(stream->done);
  return taken;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the declarations are NVIDIA's.

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorNoDevice ? "no device" : "a fault";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = fake_cuda.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = fake_cuda.gpus;
  return fake_cuda.start_status;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  std::string_view("Fake").copy(properties->name, sizeof(properties->name));
  properties->uuid.bytes[0] = static_cast<char>(gpu);
  properties->multiProcessorCount = fake_cuda.multiprocessors;
  properties->major = fake_cuda.architecture;
  properties->totalGlobalMem = fake_cuda.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, size_t size) {
  return allocate(block, size, fake_cuda.used_bytes, fake_cuda.memory_bytes);
}
cudaError_t cudaMallocHost(void** block, size_t size) {
  return allocate(block, size, fake_cuda.pinned_bytes, SIZE_MAX);
}
cudaError_t cudaFree(void* block) { return release(block, fake_cuda.used_bytes); }
cudaError_t cudaFreeHost(void* block) { return release(block, fake_cuda.pinned_bytes); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = fake_cuda.memory_bytes;
  *free = *total - fake_cuda.used_bytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(mutex);
  streams.insert(*stream = new CUstream_st{current_gpu});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait(stream, SIZE_MAX); }

cudaError_t cudaDeviceSynchronize() {
  std::unique_lock lock(mutex);
  const std::set<cudaStream_t> all = streams;
  lock.unlock();
  for (cudaStream_t stream : all) {
    if (stream->gpu == current_gpu) wait(stream, SIZE_MAX);
  }
  return fake_cuda.fault;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::scoped_lock lock(mutex);
  const auto after = block_sizes.upper_bound(const_cast<void*>(address));
  const bool is_known = after != block_sizes.begin() &&
                        address < static_cast<std::byte*>(std::prev(after)->first) + std::prev(after)->second;
  *attributes = {.type = is_known ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered, .device = current_gpu};
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(stream, SIZE_MAX); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return lockstep::testing::issue_on_fake_stream(
      stream, [recorded = *event] { return advance(recorded.stream, recorded.position); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t stream) {
  note_call("clear", size);
  return issue(stream, [=] { std::memset(target, value, size); });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  note_call(kind == cudaMemcpyHostToDevice   ? "upload"
            : kind == cudaMemcpyDeviceToHost ? "download"
                                             : "copy",
            size);
  return issue(stream, [=] { std::memcpy(target, source, size); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  *event = {stream, stream->work.size()};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::scoped_lock lock(mutex);
  return event->stream->done >= event->position ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait(event->stream, event->position); }

extern "C" cudaError_t cudaProfilerStart() {
  fake_cuda.profiling = true;
  return cudaSuccess;
}

extern "C" cudaError_t cudaProfilerStop() {
  fake_cuda.profiling = false;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
