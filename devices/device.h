#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace lockstep {

// Launches that have been asked for and are held back, so that they can be issued as one.
class Backlog {
 public:
  virtual ~Backlog() = default;

  virtual bool is_empty() const = 0;
  // Once it has thrown, some of the work is lost, and it always throws.
  virtual void issue() = 0;
  virtual bool has_failed() const = 0;
};

// A processor and its memory. Safe from any thread. Copies and kernels take effect in the order issued,
// so a buffer may be dropped as soon as its last use has been issued.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu" or "cuda".
  virtual std::string kind() const = 0;
  // Its instruction set or model, such as "cpu/avx512" or "cuda/NVIDIA H100 80GB HBM3".
  virtual std::string processor() const = 0;
  // A GPU's size, and what tells it from every other. A CPU has neither.
  virtual std::uint64_t own_bytes() const { return 0; }
  virtual std::string serial() const { return {}; }

  // Uninitialised, and aligned to 64 bytes. Running out is an Error or std::bad_alloc.
  virtual Bytes allocate_bytes(std::size_t size) = 0;
  virtual void zero(const Bytes& target) = 0;
  // Both are on the device, and of one size.
  virtual void copy(const Bytes& source, const Bytes& target) = 0;
  // On a CPU these two return their argument. download_bytes() waits for the work before it.
  virtual Bytes upload_bytes(const Bytes& host) = 0;
  virtual Bytes download_bytes(const Bytes& device) = 0;
  // Several small buffers, with one wait.
  virtual std::vector<Bytes> download_all(std::span<const Bytes> buffers) {
    std::vector<Bytes> copies;
    for (const Bytes& each : buffers) copies.push_back(download_bytes(each));
    return copies;
  }
  // From now on, the backlog counts as issued: the device issues it before whatever must come after it. False
  // if the device cannot, as a CPU cannot, whose memory is read and reused without a word to it.
  virtual bool follow(const std::weak_ptr<Backlog>& /*backlog*/) { return false; }
  // Waits for all work issued, and throws its first fault.
  virtual void finish() = 0;
  // After a kernel's fault, a GPU does nothing more for this process. It does not wait.
  virtual bool is_broken() { return false; }
  // Tells a profiler that the process runs under, if any, to record from here on, or to stop.
  virtual void set_profiling(bool /*on*/) {}

  template <class T>
  Array<T> allocate(std::size_t count) {
    return Array<T>(allocate_bytes(count * sizeof(T)));
  }
  template <class T>
  Array<T> zeros(std::size_t count) {
    Array<T> array = allocate<T>(count);
    zero(array.bytes());
    return array;
  }
  template <class T>
  Array<T> upload(const Array<T>& host) {
    return Array<T>(upload_bytes(host.bytes()));
  }
  template <class T>
  Array<T> download(const Array<T>& device) {
    return Array<T>(download_bytes(device.bytes()));
  }
};

// Heeds LOCKSTEP_MAX_CPU_ISA. Call it before any kernel runs.
void limit_instruction_set();

std::shared_ptr<Device> open_cpu();

// How many GPUs this process can use: 0 without a driver, or in a build without CUDA.
int cuda_device_count();
// Throws an Error that says why not: no CUDA in the build, no driver, an old one, or no such GPU.
std::shared_ptr<Device> open_cuda(int ordinal);

}  // namespace lockstep
