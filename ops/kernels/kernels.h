#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "devices/device.h"
#include "devices/thread_pool.h"
#include "ops/kernels/id_kernels.h"
#include "ops/kernels/layer_kernels.h"
#include "ops/kernels/owner_kernels.h"
#include "ops/kernels/segment_kernels.h"
#include "ops/kernels/sequence_kernels.h"

namespace lockstep {

namespace kernel {
struct IndexTask;
}

// Every kernel, on one device. Safe from any thread. A launch over no rows does nothing.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual Device& device() const = 0;
  // What multiplies in bf16 and tf32, with all that its bits depend on, such as "oneDNN 3.13.4 on
  // avx10_1_512".
  virtual std::string library() const { return "no library"; }
  // Its label for people, which is all that a job stored by 0.1.0 has to match workers by.
  virtual std::string processor() const { return device().processor(); }
  // How many lanes one launch should carry: one for a CPU's cache, many to fill a GPU. A power of two.
  virtual std::size_t lanes_per_launch() const = 0;
  // A device that batches lanes runs one launch at a time, so issuing several at once only takes more memory.
  bool has_one_stream() const { return lanes_per_launch() > 1; }
  // Calls work(i) for each i below `count`: side by side, or with one stream in order, so that runs repeat.
  template <class Work>
  void for_each(std::size_t count, const Work& work) const {
    if (!has_one_stream()) return parallel_for(count, work);
    for (std::size_t i = 0; i < count; ++i) work(i);
  }
  // What products use when a job asks for `wanted`: that, or fp32 where the processor has nothing faster.
  virtual Precision precision_for(Precision wanted) const = 0;
  // Whether what only bf16 products read should lie in memory as bf16; see kernel::Narrow.
  virtual bool keeps_narrow() const { return false; }
  // Whether a layer's kernel should also do the sum that follows it; see kernel::Residual.
  virtual bool adds_residuals() const { return false; }
  virtual std::size_t packed_bytes(const kernel::LinearShape& shape) = 0;
  // Frees what is kept to speed up the shapes that this thread has run.
  virtual void empty_caches() {}

  virtual void run(const kernel::PackWeights& args) = 0;
  virtual void run(const kernel::Linear& args) = 0;
  virtual void run(const kernel::LinearBackward& args) = 0;
  virtual void run(const kernel::Map& args) = 0;
  virtual void run(const kernel::MapBackward& args) = 0;
  virtual void run(const kernel::Combine& args) = 0;
  virtual void run(const kernel::Select& args) = 0;
  virtual void run(const kernel::BatchedProduct& args) = 0;
  virtual void run(const kernel::Take& args) = 0;
  virtual void run(const kernel::TakeBackward& args) = 0;
  virtual void run(const kernel::Rearrange& args) = 0;
  virtual void run(const kernel::Dropout& args) = 0;
  virtual void run(const kernel::Gather& args) = 0;
  virtual void run(const kernel::PoolVectors& args) = 0;
  virtual void run(const kernel::PoolVectorsBackward& args) = 0;
  virtual void run(const kernel::ScaleVectors& args) = 0;
  virtual void run(const kernel::ScaleVectorsBackward& args) = 0;
  virtual void run(const kernel::Softmax& args) = 0;
  virtual void run(const kernel::CountAtLeast& args) = 0;
  virtual void run(const kernel::Loss& args) = 0;

  virtual void run(const kernel::EmbedTokens& args) = 0;
  virtual void run(const kernel::EmbedTokensBackward& args) = 0;
  virtual void run(const kernel::LayerNorm& args) = 0;
  virtual void run(const kernel::LayerNormBackward& args) = 0;
  virtual void run(const kernel::Attention& args) = 0;
  virtual void run(const kernel::AttentionBackward& args) = 0;
  virtual void run(const kernel::Rotate& args) = 0;
  virtual void run(const kernel::Gate& args) = 0;
  virtual void run(const kernel::GateBackward& args) = 0;

  virtual void run(const kernel::SegmentReduce& args) = 0;
  virtual void run(const kernel::SegmentReduceBackward& args) = 0;
  virtual void run(const kernel::Measure& args) = 0;
  virtual void run(const kernel::ReadRows& args) = 0;
  virtual void run(const kernel::WriteRows& args) = 0;
  virtual void run(const kernel::Update& args) = 0;

  // Calls `work`, and may hold its launches back to issue them as one. They come from the calling thread.
  virtual void together(const std::function<void()>& work) { work(); }
  // While the result lives, launches may be held back until the device copies or is waited for.
  [[nodiscard]] virtual std::shared_ptr<void> hold_launches() { return nullptr; }

  // The length from which a list of ids is better grouped by sort_ids() than by the host's hash table.
  virtual std::size_t sorts_ids_from() const { return SIZE_MAX; }
  virtual void sort_ids(const kernel::SortIds& /*args*/) { require(false, "only a GPU sorts ids"); }
  // Whether a table's index should lie in the device's memory; see index_kernels.h.
  bool indexes_ids() const { return sorts_ids_from() != SIZE_MAX; }
  virtual void index_ids(const kernel::IndexTask& /*task*/) { require(false, "only a GPU indexes ids"); }

  // A level of the tree at a time, unless the device has a better way.
  virtual void sum_lanes(const kernel::SumLanes& args) {
    const Matrix& lanes = args.lanes;
    for (std::size_t apart = 1; apart < lanes.rows; apart *= 2) {
      const Matrix left{lanes.data, lanes.rows / (2 * apart), lanes.width, 2 * apart * lanes.stride};
      const Matrix right{lanes.row(apart), left.rows, left.width, left.stride};
      run(kernel::Combine{kernel::Operator::kAdd, left, right, left});
    }
  }
};

// Plain loops on the host: the specification that the others are tested against.
std::shared_ptr<Kernels> reference_kernels();
// Highway, and oneDNN for bf16, on the threads of the calling ThreadPool.
std::shared_ptr<Kernels> cpu_kernels();
// `gpu` comes from open_cuda().
std::shared_ptr<Kernels> cuda_kernels(const std::shared_ptr<Device>& gpu);

}  // namespace lockstep
