#include "devices/cuda_device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/arithmetic.h"
#include "base/hash.h"

// Declared here, since the runtime has them but their header comes in a package of its own.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

namespace lockstep {
namespace {

constexpr int kOldestArchitecture = 8;
constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

Error unusable(const std::string& cause, const std::string& remedy) {
  return bad_input({}, cause, remedy + ", or set cluster.device = \"cpu\"");
}

Error no_gpus(cudaError_t status) {
  int driver = 0;  // It stays 0 without a driver.
  cudaDriverGetVersion(&driver);
  if (driver == 0 || status == cudaErrorStubLibrary)
    return unusable("this machine has no NVIDIA driver", "install one");
  if (status == cudaErrorInsufficientDriver) {
    return unusable(fmt::format("the NVIDIA driver supports CUDA {}, and this build needs {}",
                                version_text(driver), version_text(CUDART_VERSION)),
                    "update the driver");
  }
  return unusable(fmt::format("CUDA finds no GPU: {}", cudaGetErrorString(status)),
                  "check nvidia-smi and CUDA_VISIBLE_DEVICES");
}

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "describe the GPU");
  return properties;
}

// Null when memory has run out, as BlockCache expects.
void* allocate_with(cudaError_t (*allocate)(void**, std::size_t), std::size_t size) {
  void* block = nullptr;
  const cudaError_t status = allocate(&block, size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();  // Or a library would later take it for its own fault.
    return nullptr;
  }
  check_cuda(status, "allocate memory");
  return block;
}

std::shared_ptr<CUevent_st> record_event(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  std::shared_ptr<CUevent_st> owned(event, cudaEventDestroy);
  check_cuda(cudaEventRecord(event, stream), "record an event");
  return owned;
}

}  // namespace

void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // If the error is caught, a library must not later take it for its own.
  throw failure(fmt::format("CUDA cannot {}: {}", action, cudaGetErrorString(status)));
}

class CudaDevice::Stream {
 public:
  explicit Stream(int ordinal) : ordinal_(ordinal) {
    enter();
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    drain();
    cudaStreamDestroy(stream_);
  }

  cudaStream_t enter() const {
    check_cuda(cudaSetDevice(ordinal_), "use the GPU");
    return stream_;
  }

  // For clean-up, which cannot throw. A kernel's fault lasts, so the next checked call reports it.
  void drain() const {
    cudaSetDevice(ordinal_);
    cudaStreamSynchronize(stream_);
  }
  bool has_failed() const {
    cudaSetDevice(ordinal_);
    const cudaError_t status = cudaStreamQuery(stream_);
    return status != cudaSuccess && status != cudaErrorNotReady;
  }
  void mark(cudaEvent_t event) const {
    cudaSetDevice(ordinal_);
    if (cudaEventRecord(event, stream_) != cudaSuccess) drain();
  }

 private:
  int ordinal_;
  cudaStream_t stream_ = nullptr;
};

CudaDevice::CudaDevice(int ordinal, const cudaDeviceProp& properties)
    : name_(properties.name),
      serial_(std::to_string(hash64({properties.uuid.bytes, sizeof properties.uuid.bytes}))),
      own_bytes_(properties.totalGlobalMem),
      architecture_(10 * properties.major + properties.minor),
      multiprocessors_(properties.multiProcessorCount),
      stream_(std::make_shared<Stream>(ordinal)),
      upload_stream_(std::make_shared<Stream>(ordinal)),
      upload_memory_unused_(record_event(enter())) {
  const auto cache = [this](cudaError_t (*allocate)(void**, std::size_t), cudaError_t (*release)(void*),
                            std::size_t max_idle_bytes) {
    const auto take = [stream = stream_, allocate](std::size_t size) {
      stream->enter();
      return allocate_with(allocate, size);
    };
    const auto give_back = [stream = stream_, release](void* block, std::size_t /*size*/) {
      stream->drain();
      release(block);
    };
    return std::make_shared<BlockCache>(BlockCache::Source{take, give_back, max_idle_bytes});
  };
  memory_ = cache(cudaMalloc, cudaFree, properties.totalGlobalMem / 8);  // Other workers may share the GPU.
  staging_ = cache(cudaMallocHost, cudaFreeHost, 2 * kMaxStagedBytes);
  upload_memory_ = cache(cudaMalloc, cudaFree, 4 * kMaxStagedBytes);
}

CudaDevice::~CudaDevice() {
  upload_stream_->drain();
  stream_->drain();
}

cudaStream_t CudaDevice::enter() const { return stream_->enter(); }

Bytes CudaDevice::allocate_bytes(std::size_t size) {
  if (size == 0) return {};
  const std::shared_ptr<void> block = take(*memory_, size);
  return {block, block.get(), size};
}

std::shared_ptr<void> CudaDevice::take(BlockCache& cache, std::size_t size) {
  try {
    return cache.take(size);
  } catch (const std::bad_alloc&) {
    (&cache == memory_.get() ? upload_memory_ : memory_)->release_idle();
  }
  try {
    return cache.take(size);
  } catch (const std::bad_alloc&) {
    std::size_t free = 0;
    std::size_t total = 0;
    enter();
    cudaMemGetInfo(&free, &total);
    throw failure(
        fmt::format("the GPU ({}) is out of memory: {} MiB more are needed, and {} of {} MiB are free", name_,
                    ceil_div(size, kMebibyte), free / kMebibyte, total / kMebibyte),
        "use a smaller batch or model, or more GPUs");
  }
}

void CudaDevice::zero(const Bytes& target) {
  if (!target.empty()) check_cuda(cudaMemsetAsync(target.data(), 0, target.size(), enter()), "clear memory");
}

void CudaDevice::copy(const Bytes& source, const Bytes& target) {
  require(source.size() == target.size(), "a copy's ends are of one size");
  if (target.empty()) return;
  check_cuda(cudaMemcpyAsync(target.data(), source.data(), target.size(), cudaMemcpyDeviceToDevice, enter()),
             "copy on the GPU");
}

Bytes CudaDevice::upload_bytes(const Bytes& host) {
  if (host.size() < kLargeUploadBytes) {
    Bytes device = allocate_bytes(host.size());
    upload_through(enter(), host, device.data());
    return device;
  }
  // The copy waits only for the work that was issued before one of these blocks was last dropped.
  const std::shared_ptr<void> taken = take(*upload_memory_, host.size());
  const std::shared_ptr<void> block(taken.get(), [taken, stream = stream_, unused = upload_memory_unused_](
                                                     void* /*block*/) { stream->mark(unused.get()); });
  cudaStream_t beside = upload_stream_->enter();
  check_cuda(cudaStreamWaitEvent(beside, upload_memory_unused_.get(), 0), "order two streams");
  upload_through(beside, host, static_cast<std::byte*>(block.get()));
  check_cuda(cudaStreamWaitEvent(enter(), record_event(beside).get(), 0), "order two streams");
  return {block, block.get(), host.size()};
}

void CudaDevice::upload_through(cudaStream_t stream, const Bytes& host, std::byte* target) {
  for (std::size_t offset = 0; offset < host.size(); offset += kStagingBytes)
    upload_piece(stream, host.slice(offset, std::min(kStagingBytes, host.size() - offset)), target + offset);
}

void CudaDevice::upload_piece(cudaStream_t stream, const Bytes& host, std::byte* target) {
  const std::shared_ptr<void> staging = staging_->take(host.size());
  std::memcpy(staging.get(), host.data(), host.size());
  const std::scoped_lock lock(uploads_mutex_);
  check_cuda(cudaMemcpyAsync(target, staging.get(), host.size(), cudaMemcpyHostToDevice, stream),
             "copy to the GPU");
  uploads_.push_back({staging, host.size(), record_event(stream)});
  staged_bytes_ += host.size();
  retire_uploads();
}

void CudaDevice::retire_uploads() {
  while (!uploads_.empty()) {
    cudaEvent_t done = uploads_.front().done.get();
    const cudaError_t status =
        staged_bytes_ >= kMaxStagedBytes ? cudaEventSynchronize(done) : cudaEventQuery(done);
    if (status == cudaErrorNotReady) return;
    check_cuda(status, "finish its work");
    staged_bytes_ -= uploads_.front().size;
    uploads_.pop_front();
  }
}

Bytes CudaDevice::download_bytes(const Bytes& device) {
  if (device.empty()) finish();
  Bytes host = Bytes::allocate(device.size());
  for (std::size_t offset = 0; offset < device.size(); offset += kStagingBytes) {
    const std::size_t size = std::min(kStagingBytes, device.size() - offset);
    const std::shared_ptr<void> staging = staging_->take(size);
    check_cuda(cudaMemcpyAsync(staging.get(), device.data() + offset, size, cudaMemcpyDeviceToHost, enter()),
               "copy from the GPU");
    finish();
    std::memcpy(host.data() + offset, staging.get(), size);
  }
  return host;
}

void CudaDevice::finish() { check_cuda(cudaStreamSynchronize(enter()), "finish its work"); }

bool CudaDevice::is_broken() { return stream_->has_failed(); }

void CudaDevice::set_profiling(bool on) {
  finish();
  check_cuda(on ? cudaProfilerStart() : cudaProfilerStop(), "tell the profiler");
}

int cuda_device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::shared_ptr<Device> open_cuda(int ordinal) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) throw no_gpus(status);
  if (ordinal < 0 || ordinal >= count) {
    throw unusable(fmt::format("there is no GPU {}: this process sees {}, numbered from 0", ordinal, count),
                   "check CUDA_VISIBLE_DEVICES");
  }
  const cudaDeviceProp properties = properties_of(ordinal);
  if (properties.major < kOldestArchitecture) {
    throw unusable(
        fmt::format("GPU {} ({}) has compute capability {}.{}, and Lockstep needs {}.0 or later", ordinal,
                    properties.name, properties.major, properties.minor, kOldestArchitecture),
        "use a newer GPU");
  }
  return std::make_shared<CudaDevice>(ordinal, properties);
}

}  // namespace lockstep
