#include "base/bytes.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/column_sums.h"
#include "ops/kernels/cpu/library_product.h"
#include "ops/kernels/cpu/linear.h"
#include "ops/kernels/cpu/product.h"
#include "ops/kernels/cpu/rearrange.h"
#include "ops/kernels/cpu/segments.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/kernels.h"

namespace lockstep {
namespace {

// Shares the rows of `shape` between threads. Each row's result is its own, so the cut changes no bit.
template <class Args>
void by_rows(void (*loop)(const Args&, cpu::Range), const Args& args, ConstMatrix shape) {
  constexpr std::size_t kFloatsPerTask = std::size_t{1} << 16;
  constexpr std::size_t kCostOfRow = 16;
  parallel_blocks(shape.rows, ceil_div(kFloatsPerTask, shape.width + kCostOfRow),
                  [&](std::size_t begin, std::size_t end) { loop(args, {begin, end}); });
}

template <class Args>
void by_heads(void (*loop)(const Args&, std::size_t, std::size_t), const Args& args) {
  const std::size_t heads = args.shape.heads;
  parallel_for(args.qkv.rows / args.shape.positions * heads,
               [&](std::size_t task) { loop(args, task / heads, task % heads); });
}

void count_at_least(const kernel::CountAtLeast& args, cpu::Range rows) {
  constexpr std::size_t kRun = 32;  // A fixed length lets the compiler use vectors.
  for (std::size_t row = rows.begin; row < rows.end; ++row) {
    const float limit = args.limits[row % args.period];
    const float* x = args.x.row(row);
    std::uint32_t found = 0;
    std::size_t left = args.x.width;
    for (; left >= kRun; left -= kRun, x += kRun) {
      for (std::size_t i = 0; i < kRun; ++i) found += x[i] >= limit ? 1 : 0;
    }
    for (std::size_t i = 0; i < left; ++i) found += x[i] >= limit ? 1 : 0;
    args.counts[row] = static_cast<float>(found);
  }
}

class CpuKernels final : public Kernels {
 public:
  Device& device() const override { return *device_; }
  std::string library() const override {
    return cpu::multiplies_bf16() ? cpu::product_library() : Kernels::library();
  }
  std::size_t lanes_per_launch() const override { return 1; }
  Precision precision_for(Precision wanted) const override {
    return wanted == Precision::kBf16 && cpu::multiplies_bf16() ? wanted : Precision::kFp32;
  }
  std::size_t packed_bytes(const kernel::LinearShape& shape) override { return cpu::packed_bytes(shape); }
  void empty_caches() override {
    if (cpu::multiplies_bf16()) cpu::forget_products();
    Bytes::release_idle();
  }

  void run(const kernel::PackWeights& args) override { cpu::pack_weights(args.weights); }
  void run(const kernel::Linear& args) override { cpu::linear(args); }
  void run(const kernel::LinearBackward& args) override { cpu::linear_backward(args); }
  void run(const kernel::Map& args) override { by_rows(layers_.map, args, args.y); }
  void run(const kernel::MapBackward& args) override { by_rows(layers_.map_backward, args, args.dx); }
  void run(const kernel::Combine& args) override { by_rows(layers_.combine, args, args.y); }
  void run(const kernel::Select& args) override { by_rows(layers_.select, args, args.y); }
  void run(const kernel::BatchedProduct& args) override { cpu::batched_product(args); }
  void run(const kernel::Take& args) override { by_rows(layers_.take, args, args.y); }
  void run(const kernel::TakeBackward& args) override { by_rows(layers_.take_backward, args, args.dx); }
  void run(const kernel::Rearrange& args) override { cpu::rearrange(args); }
  void run(const kernel::Dropout& args) override { by_rows(layers_.dropout, args, args.y); }
  void run(const kernel::Gather& args) override { by_rows(layers_.gather, args, args.y); }
  void run(const kernel::PoolVectors& args) override { by_rows(layers_.pool_vectors, args, args.x); }
  void run(const kernel::PoolVectorsBackward& args) override {
    by_rows(layers_.pool_vectors_backward, args, args.dx);
  }
  void run(const kernel::ScaleVectors& args) override { by_rows(layers_.scale_vectors, args, args.y); }
  void run(const kernel::Softmax& args) override { by_rows(layers_.softmax, args, args.x); }
  void run(const kernel::CountAtLeast& args) override { by_rows(count_at_least, args, args.x); }
  void run(const kernel::Loss& args) override { by_rows(layers_.loss, args, args.scores); }

  void run(const kernel::ScaleVectorsBackward& args) override {
    cpu::column_sums(args.dy, args.lane_rows, {args.dweight},
                     [&](cpu::Range rows, float* band) { layers_.scale_vectors_backward(args, rows, band); });
  }

  void run(const kernel::EmbedTokens& args) override { by_rows(sequences_.embed_tokens, args, args.y); }
  void run(const kernel::EmbedTokensBackward& args) override {
    parallel_for(args.dy.rows / args.lane_rows,
                 [&](std::size_t lane) { sequences_.embed_tokens_backward(args, lane); });
  }
  void run(const kernel::LayerNorm& args) override { by_rows(sequences_.layer_norm, args, args.y); }
  void run(const kernel::LayerNormBackward& args) override {
    cpu::column_sums(args.dy, args.lane_rows, {args.dweight, args.dbias},
                     [&](cpu::Range rows, float* band) { sequences_.layer_norm_backward(args, rows, band); });
  }
  void run(const kernel::Attention& args) override { by_heads(sequences_.attention, args); }
  void run(const kernel::AttentionBackward& args) override { by_heads(sequences_.attention_backward, args); }
  void run(const kernel::Rotate& args) override { by_rows(sequences_.rotate, args, args.y); }
  void run(const kernel::Gate& args) override { by_rows(sequences_.gate, args, args.x); }
  void run(const kernel::GateBackward& args) override { by_rows(sequences_.gate_backward, args, args.x); }

  void run(const kernel::SegmentReduce& args) override { cpu::segment_reduce(args); }
  void run(const kernel::SegmentReduceBackward& args) override { cpu::segment_reduce_backward(args); }
  void run(const kernel::Measure& args) override { owners_.measure(args); }
  void run(const kernel::ReadRows& args) override { by_rows(owners_.read_rows, args, args.y); }
  void run(const kernel::WriteRows& args) override { by_rows(owners_.write_rows, args, args.x); }
  void run(const kernel::Update& args) override { by_rows(owners_.update, args, args.gradients); }

  // Some columns at a time, which stay in the cache from one level to the next.
  void sum_lanes(const kernel::SumLanes& args) override {
    constexpr std::size_t kColumnsPerTask = std::size_t{1} << 13;
    parallel_blocks(args.lanes.width, kColumnsPerTask, [&](std::size_t begin, std::size_t end) {
      Kernels::sum_lanes({args.lanes.columns(begin, end - begin)});
    });
  }

 private:
  std::shared_ptr<Device> device_ = open_cpu();
  const cpu::LayerLoops& layers_ = cpu::layer_loops();
  const cpu::SequenceLoops& sequences_ = cpu::sequence_loops();
  const cpu::OwnerLoops& owners_ = cpu::owner_loops();
};

}  // namespace

std::shared_ptr<Kernels> cpu_kernels() { return std::make_shared<CpuKernels>(); }

}  // namespace lockstep
