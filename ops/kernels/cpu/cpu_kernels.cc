#include <algorithm>

#include "devices/thread_pool.h"
#include "ops/kernels/cpu/batched_product.h"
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
void by_rows(void (*loop)(const Args&, cpu::Rows), const Args& args, ConstMatrix shape) {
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

class CpuKernels final : public Kernels {
 public:
  Device& device() const override { return *device_; }
  std::string library() const override { return cpu::product_library(); }
  std::size_t lanes_per_launch() const override { return 1; }
  Precision precision_for(Precision wanted) const override {
    return wanted == Precision::kBf16 && cpu::multiplies_bf16() ? wanted : Precision::kFp32;
  }
  std::size_t packed_bytes(const kernel::LinearShape& shape) override { return cpu::packed_bytes(shape); }
  void empty_caches() override {
    cpu::forget_products();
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
  void run(const kernel::Loss& args) override { by_rows(layers_.loss, args, args.scores); }

  void run(const kernel::ScaleVectorsBackward& args) override {
    parallel_blocks(args.x.rows, args.lane_rows, [&](std::size_t begin, std::size_t end) {
      layers_.scale_vectors_backward(args, {begin, end}, args.dweight.of_lane(begin / args.lane_rows));
    });
  }

  void run(const kernel::EmbedTokens& args) override { by_rows(sequences_.embed_tokens, args, args.y); }
  void run(const kernel::EmbedTokensBackward& args) override {
    parallel_for(args.dy.rows / args.lane_rows,
                 [&](std::size_t lane) { sequences_.embed_tokens_backward(args, lane); });
  }
  void run(const kernel::LayerNorm& args) override { by_rows(sequences_.layer_norm, args, args.y); }
  void run(const kernel::LayerNormBackward& args) override {
    parallel_for(args.x.rows / args.lane_rows, [&](std::size_t lane) { layer_norm_backward(args, lane); });
  }
  void run(const kernel::Attention& args) override { by_heads(sequences_.attention, args); }
  void run(const kernel::AttentionBackward& args) override { by_heads(sequences_.attention_backward, args); }

  void run(const kernel::SegmentReduce& args) override { cpu::segment_reduce(args); }
  void run(const kernel::SegmentReduceBackward& args) override { cpu::segment_reduce_backward(args); }
  void run(const kernel::SquaredNorms& args) override { by_rows(owners_.squared_norms, args, args.x); }
  void run(const kernel::ReadRows& args) override { by_rows(owners_.read_rows, args, args.y); }
  void run(const kernel::WriteRows& args) override { by_rows(owners_.write_rows, args, args.x); }
  void run(const kernel::Update& args) override { by_rows(owners_.update, args, args.gradients); }

 private:
  // Threads take fixed blocks of the lane's rows, whose gradients then add in order.
  void layer_norm_backward(const kernel::LayerNormBackward& args, std::size_t lane) const {
    constexpr std::size_t kBlockRows = 128;
    const std::size_t dim = args.x.width;
    const std::size_t blocks = ceil_div(args.lane_rows, kBlockRows);
    const auto room = Array<float>::allocate(blocks * 2 * dim);
    const std::size_t first = lane * args.lane_rows;
    parallel_blocks(args.lane_rows, kBlockRows, [&](std::size_t begin, std::size_t end) {
      float* pair = &room[begin / kBlockRows * 2 * dim];
      sequences_.layer_norm_backward(args, {first + begin, first + end}, pair, pair + dim);
    });
    const Matrix sum = packed_matrix(room.data(), 1, 2 * dim);
    for (std::size_t block = 1; block < blocks; ++block)
      layers_.combine({kernel::Operator::kAdd, sum, packed_matrix(sum.row(block), 1, 2 * dim), sum}, {0, 1});
    std::copy_n(sum.data, dim, args.dweight.of_lane(lane));
    std::copy_n(sum.data + dim, dim, args.dbias.of_lane(lane));
  }

  std::shared_ptr<Device> device_ = open_cpu();
  const cpu::LayerLoops& layers_ = cpu::layer_loops();
  const cpu::SequenceLoops& sequences_ = cpu::sequence_loops();
  const cpu::OwnerLoops& owners_ = cpu::owner_loops();
};

}  // namespace

std::shared_ptr<Kernels> cpu_kernels() { return std::make_shared<CpuKernels>(); }

}  // namespace lockstep
