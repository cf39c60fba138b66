#pragma once

#include <atomic>
#include <bit>
#include <memory>

#include "ops/kernels/kernels.h"

namespace lockstep::testing {

// Passes the kernels with these arguments on to the CPU's.
template <class... Args>
struct CpuKernelsFor : Kernels {
  std::shared_ptr<Kernels> cpu = cpu_kernels();
};
template <class First, class... Rest>
struct CpuKernelsFor<First, Rest...> : CpuKernelsFor<Rest...> {
  using CpuKernelsFor<Rest...>::run;
  void run(const First& args) override { this->cpu->run(args); }
};

// A CPU that can be made to flip one bit of a lane's gradient.
class FaultyKernels final
    : public CpuKernelsFor<kernel::PackWeights, kernel::Linear, kernel::LinearBackward, kernel::Map,
                           kernel::MapBackward, kernel::Combine, kernel::Select, kernel::BatchedProduct,
                           kernel::Take, kernel::TakeBackward, kernel::Rearrange, kernel::Dropout,
                           kernel::Gather, kernel::PoolVectors, kernel::PoolVectorsBackward,
                           kernel::ScaleVectors, kernel::ScaleVectorsBackward, kernel::Softmax,
                           kernel::CountAtLeast, kernel::Loss, kernel::EmbedTokens,
                           kernel::EmbedTokensBackward, kernel::LayerNorm, kernel::LayerNormBackward,
                           kernel::Attention, kernel::AttentionBackward, kernel::Rotate, kernel::Gate,
                           kernel::GateBackward, kernel::SegmentReduce, kernel::SegmentReduceBackward,
                           kernel::Measure, kernel::ReadRows, kernel::WriteRows, kernel::Update> {
 public:
  // In each of the next `lanes` that it computes.
  void flip(unsigned bit, unsigned lanes) {
    mask_ = 1U << bit;
    flips_left_ = lanes;
  }

  Device& device() const override { return cpu->device(); }
  std::size_t lanes_per_launch() const override { return cpu->lanes_per_launch(); }
  Precision precision_for(Precision wanted) const override { return cpu->precision_for(wanted); }
  std::size_t packed_bytes(const kernel::LinearShape& shape) override { return cpu->packed_bytes(shape); }

  void sum_lanes(const kernel::SumLanes& args) override {
    cpu->sum_lanes(args);
    if (flips_left_ == 0) return;
    --flips_left_;
    args.lanes(0, 0) = std::bit_cast<float>(std::bit_cast<std::uint32_t>(args.lanes(0, 0)) ^ mask_);
  }

 private:
  std::atomic<std::uint32_t> mask_ = 0;
  std::atomic<unsigned> flips_left_ = 0;
};

}  // namespace lockstep::testing
