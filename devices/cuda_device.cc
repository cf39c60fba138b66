#include "devices/cuda_device.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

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
    select();
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
    dropped_unused_ = record_event(stream_);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    drain();
    cudaStreamDestroy(stream_);
  }

  void follow(const std::weak_ptr<Backlog>& backlog) {
    const std::scoped_lock lock(mutex_);
    require(backlog_.expired(), "a GPU has one set of kernels");
    backlog_ = backlog;
  }

  cudaStream_t select() const {
    check_cuda(cudaSetDevice(ordinal_), "use the GPU");
    return stream_;
  }

  cudaStream_t enter() {
    const std::vector<std::shared_ptr<void>> dropped = take_dropped();
    if (const std::shared_ptr<Backlog> held = backlog()) held->issue();
    if (!dropped.empty()) mark_unused();
    return select();
  }

  // Another stream will write to this block next, so it is kept until its last use has been issued.
  void drop(std::shared_ptr<void> block, std::size_t size) {
    if (const std::shared_ptr<Backlog> held = backlog(); !held || held->is_empty()) return mark_unused();
    const std::scoped_lock lock(mutex_);
    dropped_.push_back(std::move(block));
    dropped_bytes_ += size;
  }
  std::vector<std::shared_ptr<void>> take_dropped() {
    const std::scoped_lock lock(mutex_);
    dropped_bytes_ = 0;
    return std::exchange(dropped_, {});
  }
  std::size_t dropped_bytes() const { return dropped_bytes_; }
  // It comes after the last use of every block that drop() has let go.
  cudaEvent_t dropped_unused() const { return dropped_unused_.get(); }

  // For clean-up, which cannot throw. A fault lasts, so the next checked call reports it.
  void drain() const {
    cudaSetDevice(ordinal_);
    cudaStreamSynchronize(stream_);
  }
  void issue_and_drain() {
    try {
      if (const std::shared_ptr<Backlog> held = backlog()) held->issue();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the backlog keeps its fault.
    }
    drain();
  }
  bool has_failed() {
    if (const std::shared_ptr<Backlog> held = backlog(); held && held->has_failed()) return true;
    cudaSetDevice(ordinal_);
    const cudaError_t status = cudaStreamQuery(stream_);
    return status != cudaSuccess && status != cudaErrorNotReady;
  }

 private:
  std::shared_ptr<Backlog> backlog() {
    const std::scoped_lock lock(mutex_);
    return backlog_.lock();
  }
  void mark_unused() const {
    cudaSetDevice(ordinal_);
    if (cudaEventRecord(dropped_unused(), stream_) != cudaSuccess) drain();
  }

  int ordinal_;
  cudaStream_t stream_ = nullptr;
  std::shared_ptr<CUevent_st> dropped_unused_;

  std::mutex mutex_;
  std::weak_ptr<Backlog> backlog_;
  std::vector<std::shared_ptr<void>> dropped_;
  std::atomic<std::size_t> dropped_bytes_ = 0;
};

CudaDevice::CudaDevice(int ordinal, const cudaDeviceProp& properties)
    : name_(properties.name),
      serial_(std::to_string(hash64({properties.uuid.bytes, sizeof properties.uuid.bytes}))),
      own_bytes_(properties.totalGlobalMem),
      architecture_(10 * properties.major + properties.minor),
      multiprocessors_(properties.multiProcessorCount),
      stream_(std::make_shared<Stream>(ordinal)),
      upload_stream_(std::make_shared<Stream>(ordinal)) {
  const auto taking = [this](cudaError_t (*allocate)(void**, std::size_t)) {
    return [stream = stream_, allocate](std::size_t size) {
      stream->select();
      return allocate_with(allocate, size);
    };
  };
  const auto free_block = [stream = stream_](void* block, std::size_t /*size*/) {
    stream->issue_and_drain();
    cudaFree(block);
  };
  const auto free_pinned = [stream = stream_](void* block, std::size_t /*size*/) {
    stream->drain();
    cudaFreeHost(block);
  };
  const BlockCache::Source on_gpu{taking(cudaMalloc), free_block, SIZE_MAX, true};
  memory_ = std::make_shared<BlockCache>(on_gpu);
  upload_memory_ = std::make_shared<BlockCache>(on_gpu);
  staging_ = std::make_shared<BlockCache>(
      BlockCache::Source{taking(cudaMallocHost), free_pinned, 2 * kMaxStagedBytes});
}

// The blocks that the stream still keeps hold the stream in turn, through their cache.
CudaDevice::~CudaDevice() {
  upload_stream_->drain();
  stream_->drain();
  stream_->take_dropped();
}

cudaStream_t CudaDevice::enter() const { return stream_->enter(); }
cudaStream_t CudaDevice::stream() const { return stream_->select(); }

bool CudaDevice::follow(const std::weak_ptr<Backlog>& backlog) {
  stream_->follow(backlog);
  return true;
}

Bytes CudaDevice::allocate_bytes(std::size_t size) {
  if (size == 0) return {};
  const std::shared_ptr<void> block = take(*memory_, size);
  return {block, block.get(), size};
}

std::shared_ptr<void> CudaDevice::take(BlockCache& cache, std::size_t size) {
  try {
    return cache.take(size);
  } catch (const std::bad_alloc&) {
    enter();
    (&cache == memory_.get() ? upload_memory_ : memory_)->release_idle();
  }
  try {
    return cache.take(size);
  } catch (const std::bad_alloc&) {
    std::size_t free = 0;
    std::size_t total = 0;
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

// The copy waits only for the work that was issued before one of these blocks was last dropped.
Bytes CudaDevice::upload_bytes(const Bytes& host) {
  if (host.empty()) return {};
  if (stream_->dropped_bytes() > own_bytes_ / 64) enter();
  std::shared_ptr<void> taken = take(*upload_memory_, host.size());
  auto* const target = static_cast<std::byte*>(taken.get());
  const std::shared_ptr<void> block(
      target, [taken = std::move(taken), stream = stream_, size = host.size()](void* /*block*/) mutable {
        stream->drop(std::move(taken), size);
      });
  cudaStream_t beside = upload_stream_->select();
  check_cuda(cudaStreamWaitEvent(beside, stream_->dropped_unused(), 0), "order two streams");
  for (std::size_t offset = 0; offset < host.size(); offset += kStagingBytes)
    upload_piece(beside, host.slice(offset, std::min(kStagingBytes, host.size() - offset)), target + offset);
  check_cuda(cudaStreamWaitEvent(stream(), record_event(beside).get(), 0), "order two streams");
  return {block, target, host.size()};
}

void CudaDevice::upload_piece(cudaStream_t stream, const Bytes& host, std::byte* target) {
  if (staged_bytes_ >= kMaxStagedBytes) retire_uploads();
  const std::shared_ptr<void> staging = staging_->take(host.size());
  std::memcpy(staging.get(), host.data(), host.size());
  const std::scoped_lock lock(uploads_mutex_);
  check_cuda(cudaMemcpyAsync(target, staging.get(), host.size(), cudaMemcpyHostToDevice, stream),
             "copy to the GPU");
  uploads_.push_back({staging, host.size(), record_event(stream)});
  staged_bytes_ += host.size();
}

// Below the limit, only a wait calls this. So how much a step pins does not depend on the GPU's speed.
void CudaDevice::retire_uploads() {
  const std::scoped_lock lock(uploads_mutex_);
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
    const Bytes piece = device.slice(offset, std::min(kStagingBytes, device.size() - offset));
    std::memcpy(host.data() + offset, download_all({&piece, 1})[0].data(), piece.size());
  }
  return host;
}

std::vector<Bytes> CudaDevice::download_all(std::span<const Bytes> buffers) {
  std::vector<Bytes> copies;
  for (const Bytes& each : buffers) {
    const std::shared_ptr<void> staging = staging_->take(each.size());
    copies.emplace_back(staging, staging.get(), each.size());
    if (each.empty()) continue;
    check_cuda(cudaMemcpyAsync(staging.get(), each.data(), each.size(), cudaMemcpyDeviceToHost, enter()),
               "copy from the GPU");
  }
  finish();
  return copies;
}

// Other workers may share the GPU, so what no recent step has used goes back.
void CudaDevice::finish() {
  constexpr std::size_t kRecentWaits = 64;
  check_cuda(cudaStreamSynchronize(enter()), "finish its work");
  retire_uploads();
  memory_->release_stale(own_bytes_ / 8, kRecentWaits);
  upload_memory_->release_stale(4 * kMaxStagedBytes, kRecentWaits);
}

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
