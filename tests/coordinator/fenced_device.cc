#include "tests/coordinator/fenced_device.h"

#include <sys/mman.h>

#include <cstring>
#include <functional>
#include <initializer_list>

#include "base/block_cache.h"
#include "tests/ops/kernels/cuda_on_host.h"

namespace lockstep::testing {
namespace {

using Pointers = std::initializer_list<const void*>;

class FencedDevice final : public Device {
 public:
  FencedDevice() = default;
  FencedDevice(const FencedDevice&) = delete;
  FencedDevice& operator=(const FencedDevice&) = delete;
  ~FencedDevice() override { munmap(memory_, kSize); }

  std::string kind() const override { return "cuda"; }
  std::string processor() const override { return "cuda/fenced"; }

  Bytes allocate_bytes(std::size_t size) override {
    if (size == 0) return {};
    const std::shared_ptr<void> block = blocks_->take(size);
    unfenced({}, [&] { std::memset(block.get(), 0xFF, size); });  // NaNs, where a GPU has leftovers.
    return {block, block.get(), size};
  }

  void zero(const Bytes& target) override {
    unfenced({target.data()}, [&] { open_cpu()->zero(target); });
  }
  void copy(const Bytes& source, const Bytes& target) override {
    if (!source.empty()) unfenced({source.data(), target.data()}, [&] { open_cpu()->copy(source, target); });
  }

  Bytes upload_bytes(const Bytes& host) override {
    require(host.empty() || !holds(host.data()), "what is uploaded is the host's");
    Bytes copy = allocate_bytes(host.size());
    unfenced({}, [&] { open_cpu()->copy(host, copy); });
    return copy;
  }

  Bytes download_bytes(const Bytes& device) override {
    Bytes copy;
    if (!device.empty())
      unfenced({device.data()}, [&] { copy = Bytes::copy_of(device.data(), device.size()); });
    return copy;
  }

  void finish() override {}

  void unfenced(Pointers used, const std::function<void()>& work) {
    for (const void* pointer : used)
      require(pointer == nullptr || holds(pointer), "a GPU is given its own memory");
    if (depth_++ == 0) mprotect(memory_, kSize, PROT_READ | PROT_WRITE);
    work();
    if (--depth_ == 0) mprotect(memory_, kSize, PROT_NONE);
  }

 private:
  static constexpr std::size_t kSize = std::size_t{64} << 20;

  bool holds(const void* pointer) const { return pointer >= memory_ && pointer <= memory_ + kSize; }

  void* carve(std::size_t size) {
    const std::size_t first = std::exchange(used_, used_ + round_up(size, 256));
    return used_ <= kSize ? memory_ + first : nullptr;
  }

  std::byte* memory_ =
      static_cast<std::byte*>(mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::size_t used_ = 0;
  int depth_ = 0;
  std::shared_ptr<BlockCache> blocks_ = std::make_shared<BlockCache>(
      BlockCache::Source{[this](std::size_t size) { return carve(size); }, [](void*, std::size_t) {}, kSize});
};

// Each kernel lists the memory that it is given from outside a plan's workspace, and one view within it.
class FencedKernels final : public Kernels {
 public:
  Device& device() const override { return *device_; }
  std::size_t lanes_per_launch() const override { return inner_->lanes_per_launch(); }
  Precision precision_for(Precision wanted) const override { return inner_->precision_for(wanted); }
  bool keeps_narrow() const override { return inner_->keeps_narrow(); }
  bool adds_residuals() const override { return inner_->adds_residuals(); }
  std::size_t packed_bytes(const kernel::LinearShape& shape) override { return inner_->packed_bytes(shape); }

  void run(const kernel::PackWeights& a) override { pass(a, {a.weights.weight}); }
  void run(const kernel::Linear& a) override { pass(a, {a.weights.weight, a.weights.bias, a.x.data}); }
  void run(const kernel::LinearBackward& a) override {
    pass(a, {a.weights.weight, a.dweight.first, a.dy.data});
  }
  void run(const kernel::Map& a) override { pass(a, {a.x.data, a.y.data}); }
  void run(const kernel::MapBackward& a) override { pass(a, {a.dx.data}); }
  void run(const kernel::Combine& a) override { pass(a, {a.a.data, a.b.data, a.y.data}); }
  void run(const kernel::Select& a) override { pass(a, {a.condition.data, a.a.data, a.b.data, a.y.data}); }
  void run(const kernel::BatchedProduct& a) override {
    pass(a, {a.a.first.data, a.b.first.data, a.y.first.data});
  }
  void run(const kernel::Take& a) override { pass(a, {a.x.data, a.ids.data, a.y.data}); }
  void run(const kernel::TakeBackward& a) override { pass(a, {a.ids.data, a.dy.data, a.dx.data}); }
  void run(const kernel::Rearrange& a) override { pass(a, {a.x, a.y}); }
  void run(const kernel::Dropout& a) override { pass(a, {a.y.data}); }
  void run(const kernel::Gather& a) override { pass(a, {a.table.data, a.index, a.y.data}); }
  void run(const kernel::PoolVectors& a) override { pass(a, {a.y.data}); }
  void run(const kernel::PoolVectorsBackward& a) override { pass(a, {a.dx.data}); }
  void run(const kernel::ScaleVectors& a) override { pass(a, {a.weight.data, a.x.data}); }
  void run(const kernel::ScaleVectorsBackward& a) override {
    pass(a, {a.weight.data, a.x.data, a.dweight.first});
  }
  void run(const kernel::Softmax& a) override { pass(a, {a.x.data, a.bias, a.log_sums.data}); }
  void run(const kernel::CountAtLeast& a) override { pass(a, {a.x.data, a.limits, a.counts}); }
  void run(const kernel::Loss& a) override { pass(a, {a.labels, a.losses, a.weights}); }
  void run(const kernel::EmbedTokens& a) override { pass(a, {a.tokens.ids.data, a.table, a.positions}); }
  void run(const kernel::EmbedTokensBackward& a) override { pass(a, {a.tokens.ids.data, a.dtable.first}); }
  void run(const kernel::LayerNorm& a) override { pass(a, {a.weight, a.bias, a.y.data}); }
  void run(const kernel::LayerNormBackward& a) override { pass(a, {a.weight, a.dweight.first, a.dy.data}); }
  void run(const kernel::Attention& a) override { pass(a, {a.y.data}); }
  void run(const kernel::AttentionBackward& a) override { pass(a, {a.dqkv.data}); }
  void run(const kernel::Rotate& a) override { pass(a, {a.angles.data, a.x.data, a.y.data}); }
  void run(const kernel::Gate& a) override { pass(a, {a.x.data, a.y.data}); }
  void run(const kernel::GateBackward& a) override { pass(a, {a.x.data, a.dy.data, a.dx.data}); }
  void run(const kernel::SegmentReduce& a) override {
    pass(a, {a.x.data, a.segments.offsets, a.segments.order, a.segments.weights, a.segments.lanes, a.y.data});
  }
  void run(const kernel::SegmentReduceBackward& a) override { pass(a, {a.dx.data}); }
  void run(const kernel::Measure& a) override { pass(a, {a.x.data, a.result, a.ids, a.live_rows}); }
  void run(const kernel::ReadRows& a) override {
    pass(a, {static_cast<const void*>(a.rows), a.ids, a.y.data});
  }
  void run(const kernel::WriteRows& a) override { pass(a, {static_cast<const void*>(a.rows), a.x.data}); }
  void run(const kernel::Update& a) override {
    pass(a, {static_cast<const void*>(a.rows), a.gradients.data});
  }
  // Low, so that small jobs group some lists each way.
  std::size_t sorts_ids_from() const override { return 40; }
  void sort_ids(const kernel::SortIds& a) override {
    device_->unfenced({a.ids, a.slot_ranks, a.runs, a.segment_count, a.offsets, a.index, a.order, a.lanes},
                      [&] { inner_->sort_ids(a); });
  }
  void index_ids(const kernel::IndexTask& task) override {
    device_->unfenced({}, [&] { inner_->index_ids(task); });
  }
  void sum_lanes(const kernel::SumLanes& a) override {
    device_->unfenced({a.lanes.data}, [&] { inner_->sum_lanes(a); });
  }

 private:
  template <class Args>
  void pass(const Args& args, Pointers used) {
    device_->unfenced(used, [&] { inner_->run(args); });
  }

  std::unique_ptr<FencedDevice> device_ = std::make_unique<FencedDevice>();
  std::shared_ptr<Kernels> inner_ = cuda_kernels_on_host();
};

}  // namespace

std::shared_ptr<Kernels> fenced_cuda_kernels() { return std::make_shared<FencedKernels>(); }

}  // namespace lockstep::testing
