#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "base/block_cache.h"
#include "devices/device.h"

namespace lockstep {

// Throws "CUDA cannot ACTION: ..." unless the status is success.
void check_cuda(cudaError_t status, const char* action);

// One GPU, with one stream that all threads share. Because work runs in the order issued, a freed block can
// be handed out again at once. Only uploads, such as the next batch, pass the work before them.
class CudaDevice final : public Device {
 public:
  // Copies to and from the host go through pinned blocks of at most this size.
  static constexpr std::size_t kStagingBytes = std::size_t{4} << 20U;
  // An upload waits while earlier ones hold this much pinned memory.
  static constexpr std::size_t kMaxStagedBytes = 16 * kStagingBytes;

  CudaDevice(int ordinal, const cudaDeviceProp& properties);
  ~CudaDevice() override;

  // Makes this the calling thread's GPU, and issues the backlog.
  cudaStream_t enter() const;
  // The same for whoever issues the backlog.
  cudaStream_t stream() const;
  int architecture() const { return architecture_; }  // As in sm_90.
  unsigned multiprocessors() const { return multiprocessors_; }

  std::string kind() const override { return "cuda"; }
  std::string processor() const override { return "cuda/" + name_; }
  std::uint64_t own_bytes() const override { return own_bytes_; }
  std::string serial() const override { return serial_; }
  Bytes allocate_bytes(std::size_t size) override;
  void zero(const Bytes& target) override;
  void copy(const Bytes& source, const Bytes& target) override;
  Bytes upload_bytes(const Bytes& host) override;
  Bytes download_bytes(const Bytes& device) override;
  std::vector<Bytes> download_all(std::span<const Bytes> buffers) override;
  bool follow(const std::weak_ptr<Backlog>& backlog) override;
  void finish() override;
  bool is_broken() override;
  void set_profiling(bool on) override;

 private:
  class Stream;
  struct Upload {
    std::shared_ptr<void> staging;
    std::size_t size = 0;
    std::shared_ptr<CUevent_st> done;
  };

  std::shared_ptr<void> take(BlockCache& cache, std::size_t size);
  void upload_piece(cudaStream_t stream, const Bytes& host, std::byte* target);
  void retire_uploads();

  std::string name_;
  std::string serial_;
  std::uint64_t own_bytes_;
  int architecture_;
  unsigned multiprocessors_;
  std::shared_ptr<Stream> stream_;  // Blocks keep it alive.
  std::shared_ptr<BlockCache> memory_;
  std::shared_ptr<BlockCache> staging_;
  std::shared_ptr<Stream> upload_stream_;
  std::shared_ptr<BlockCache> upload_memory_;

  std::mutex uploads_mutex_;
  std::deque<Upload> uploads_;  // Those whose staging the GPU may still be reading, oldest first.
  std::atomic<std::size_t> staged_bytes_ = 0;
};

}  // namespace lockstep
