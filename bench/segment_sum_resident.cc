// What bench/segment_sum.py calls for values that stay in a device's memory: the kernel under segment_sum(),
// and a plain copy to measure that memory by.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "ops/kernels/kernels.h"

namespace lockstep {
namespace {

struct Resident {
  std::shared_ptr<Kernels> kernels;
  Bytes values;
  Array<std::uint32_t> offsets;
  Bytes result;
  kernel::SegmentReduce sum;
};

// There is one case in a process.
Resident& resident() {
  static Resident only;
  return only;
}

}  // namespace

extern "C" {

void load_case(bool on_gpu, const void* values, std::size_t width, kernel::Element type,
               const std::int64_t* offsets, std::size_t count) {
  const std::shared_ptr<Kernels> kernels = on_gpu ? cuda_kernels(open_cuda(0)) : cpu_kernels();
  Device& device = kernels->device();
  const auto rows = static_cast<std::size_t>(offsets[count]);
  const auto starts = Array<std::uint32_t>::allocate(count + 1);
  std::transform(offsets, offsets + count + 1, starts.begin(),
                 [](std::int64_t offset) { return static_cast<std::uint32_t>(offset); });
  Resident& kept = resident();
  kept = {kernels, device.upload_bytes(Bytes::copy_of(values, rows * width * size_of(type))),
          device.upload(starts)};
  kept.sum = {.segments = {kept.offsets.data(), count, rows},
              .x = {kept.values.data(), rows, width, width, type},
              .y = {nullptr, count, width, width, type}};
}

void sum_case() {
  Resident& kept = resident();
  kept.result =
      kept.kernels->device().allocate_bytes(kept.sum.y.rows * kept.sum.y.width * size_of(kept.sum.y.element));
  kept.sum.y.data = kept.result.data();
  kept.kernels->run(kept.sum);
}

void read_result(void* result) {
  const Bytes host = resident().kernels->device().download_bytes(resident().result);
  std::memcpy(result, host.data(), host.size());
}

void copy_memory(std::size_t bytes) {
  Device& device = resident().kernels->device();
  device.copy(device.allocate_bytes(bytes), device.allocate_bytes(bytes));
}

void await_device() { resident().kernels->device().finish(); }

// Before the process ends, while the CUDA runtime is still there.
void drop_case() { resident() = {}; }
}

}  // namespace lockstep
