#include "tests/ops/kernels/cuda_on_host.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <vector>
#include "base/block_cache.h"

namespace lockstep::testing {
namespace {

using gpu::kBlockThreads;
using std::size_t;

// Where a warp keeps the elements of a matrix: element `value` of a thread is at the sum of its coordinates
// times these strides, counted down the columns. They are NVIDIA's layouts for the instructions, as CUTLASS
// gives them.
struct FragmentLayout {
  unsigned thread_in_group;
  std::array<unsigned, 3> value_bits;

  unsigned place(unsigned thread, unsigned value) const {
    unsigned place = thread % 4 * thread_in_group + thread / 4;
    for (unsigned bit = 0; bit < 3; ++bit) place += (value >> bit & 1U) * value_bits[bit];
    return place;
  }
};

// mma.m16n8k16 in bf16, or mma.m16n8k8 in tf32, for the warp whose threads these are.
void multiply_add(Precision precision, const gpu::Fragments* fragments, unsigned step, gpu::TileSums* sums) {
  const bool bf16 = precision == Precision::kBf16;
  const unsigned depth = bf16 ? 16 : 8;
  const FragmentLayout a_layout = bf16 ? FragmentLayout{32, {16, 8, 128}} : FragmentLayout{16, {8, 64}};
  const FragmentLayout b_layout = bf16 ? FragmentLayout{16, {8, 64}} : FragmentLayout{8, {32}};
  const FragmentLayout sums_layout{32, {16, 8}};
  const auto element = [&](const std::uint32_t* words, unsigned value) {
    return std::bit_cast<float>(bf16 ? words[value / 2] >> (value % 2 * 16) << 16U
                                     : words[value] >> 13U << 13U);
  };
  std::array<float, 256> a{};
  std::array<float, 128> b{};
  for (unsigned thread = 0; thread < gpu::kWarpSize; ++thread) {
    for (unsigned value = 0; value < depth / 2; ++value)
      a[a_layout.place(thread, value)] = element(fragments[thread].a, value);
    for (unsigned value = 0; value < depth / 4; ++value)
      b[b_layout.place(thread, value)] = element(fragments[thread].b[step], value);
  }
  for (unsigned thread = 0; thread < gpu::kWarpSize; ++thread) {
    for (unsigned value = 0; value < 4; ++value) {
      const unsigned place = sums_layout.place(thread, value);
      for (unsigned k = 0; k < depth; ++k)
        sums[thread].value[4 * step + value] += a[16 * k + place % 16] * b[8 * k + place / 16];
    }
  }
}

// Runs a block's threads one by one, in an order that differs from launch to launch, so that a race within
// a phase changes the result.
struct HostBlock {
  template <class T>
  using Own = std::array<T, kBlockThreads>;

  unsigned shuffle = 0;

  template <Precision kPrecision, class IsUsed, class Load>
  void warp_product(Own<gpu::TileSums>& sums, const IsUsed& is_used, const Load& load) const {
    for (unsigned first = 0; first < kBlockThreads; first += gpu::kWarpSize) {
      std::array<gpu::Fragments, gpu::kWarpSize> fragments{};
      for (unsigned thread = 0; thread < gpu::kWarpSize; ++thread) {
        require(is_used(first + thread) == is_used(first), "a warp's threads multiply together");
        if (is_used(first)) fragments[thread] = load(first + thread);
      }
      for (unsigned step = 0; step < 4 && is_used(first); ++step)
        multiply_add(kPrecision, fragments.data(), step, &sums[first]);
    }
  }

  template <class Body>
  void each(const Body& body) const {
    for (unsigned turn = 0; turn < kBlockThreads; ++turn)
      body((turn * (2 * shuffle + 1) + shuffle) % kBlockThreads);
  }
  template <class Body>
  void phase(const Body& body) const {
    each(body);
  }
};

template <class Kernel>
void run_grid(const Kernel& kernel, unsigned turn) {
  const unsigned blocks = gpu::grid_blocks(kernel, 1 + turn % 7);  // Few, so that the blocks stride.
  require(blocks > 0, "a grid has a block");
  for (unsigned index = blocks; index-- > 0;) {
    typename Kernel::Shared shared;
    std::memset(static_cast<void*>(&shared), 0xFF, sizeof(shared));  // NaNs, where a GPU has leftovers.
    gpu::run_block(kernel, HostBlock{turn * 37}, shared, index, blocks);
  }
}

// An operand as the cuBLAS manual defines it: column-major, and then transposed if asked.
struct ColumnMajor {
  template <class T>
  ColumnMajor(const gpu::Operand<T>& operand, size_t lane, size_t element_size)
      : first(lane * operand.lane_stride),
        rows(operand.transposed ? operand.columns : operand.rows),
        columns(operand.transposed ? operand.rows : operand.columns),
        row_step(operand.transposed ? operand.leading : 1),
        column_step(operand.transposed ? 1 : operand.leading) {
    require(operand.leading >= operand.rows, "a matrix's columns do not overlap");
    require((reinterpret_cast<std::uintptr_t>(operand.data) | first * element_size |
             operand.leading * element_size) %
                    gpu::kTensorAlignment ==
                0,
            "a matrix is as aligned as its algorithm was told");
  }

  size_t operator()(size_t row, size_t column) const { return first + row * row_step + column * column_step; }

  size_t first, rows, columns, row_step, column_step;
};

class HostReplay final : public gpu::Replay {
 public:
  HostReplay(gpu::Queue& queue, HostReplays& counts, std::span<const gpu::Task> tasks)
      : queue_(queue), counts_(counts), tasks_(tasks.begin(), tasks.end()) {
    ++counts_.made;
    counts_.tasks = tasks.size();
  }

  void change(size_t place, const gpu::Task& task) override {
    if (!counts_.can_change) throw failure("a node cannot be changed");
    tasks_.at(place) = task;
    ++counts_.changes;
  }
  void launch() override {
    for (const gpu::Task& task : tasks_) queue_.issue(task);
    ++counts_.launches;
  }

 private:
  gpu::Queue& queue_;
  HostReplays& counts_;
  std::vector<gpu::Task> tasks_;
};

class HostQueue final : public gpu::Queue {
 public:
  explicit HostQueue(std::shared_ptr<HostReplays> replays) : replays_(std::move(replays)) {}

  void launch(const gpu::Launch& launch) override { run_on_host(launch, launches_++); }

  bool takes(const gpu::Product& product) override {
    if ((product.addend != nullptr || product.bias != nullptr) && product.d.rows == kDeclinedAddingRows)
      return false;
    return product.d.rows != (product.narrow ? kDeclinedNarrowRows : kDeclinedRows);
  }

  void multiply(const gpu::Product& product) override {
    require(
        product.precision != Precision::kFp32 && takes(product) && product.lanes > 0 && !product.d.transposed,
        "cuBLASLt takes the product");
    require(!product.narrow || product.precision == Precision::kBf16, "only bf16 has narrow results");
    for (size_t lane = 0; lane < product.lanes; ++lane) multiply_lane(product, lane);
  }

  void sort(const gpu::KeySort& sort) override { sort_on_host(sort); }

  std::unique_ptr<gpu::Replay> prepare(std::span<const gpu::Task> tasks) override {
    if (!replays_->can_be_made) throw failure("a graph cannot be made");
    return std::make_unique<HostReplay>(*this, *replays_, tasks);
  }

 private:
  // So that the suite reaches the fallbacks too.
  static constexpr size_t kDeclinedRows = 5;
  static constexpr size_t kDeclinedAddingRows = 32;
  static constexpr size_t kDeclinedNarrowRows = 24;

  static void multiply_lane(const gpu::Product& product, size_t lane) {
    const size_t factor_size = product.precision == Precision::kBf16 ? 2 : sizeof(float);
    const ColumnMajor a(product.a, lane, factor_size);
    const ColumnMajor b(product.b, lane, factor_size);
    const ColumnMajor d(product.d, lane, product.narrow ? 2 : sizeof(float));
    require(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns, "a product's shapes agree");
    for (size_t column = 0; column < d.columns; ++column) {
      for (size_t row = 0; row < d.rows; ++row) {
        float total = 0;
        for (size_t i = 0; i < a.columns; ++i)
          total += product.factor(product.a, a(row, i)) * product.factor(product.b, b(i, column));
        product.put(d(row, column), with_epilogue(product, d(row, column), row, total));
      }
    }
  }

  std::shared_ptr<HostReplays> replays_;
  std::atomic<unsigned> launches_ = 0;
};

class FollowingDevice final : public Device {
 public:
  std::string kind() const override { return "cuda"; }
  std::string processor() const override { return "cuda/host"; }
  bool follow(const std::weak_ptr<Backlog>& backlog) override {
    backlog_ = backlog;
    return true;
  }

  Bytes allocate_bytes(size_t size) override { return taken(*blocks_, size); }
  void zero(const Bytes& target) override {
    finish();
    open_cpu()->zero(target);
  }
  void copy(const Bytes& source, const Bytes& target) override {
    finish();
    open_cpu()->copy(source, target);
  }
  Bytes upload_bytes(const Bytes& host) override {
    Bytes block = taken(*uploads_, host.size());
    copy(host, block);
    return block;
  }
  Bytes download_bytes(const Bytes& device) override {
    finish();
    return Bytes::copy_of(device.data(), device.size());
  }
  void finish() override {
    if (const std::shared_ptr<Backlog> held = backlog_.lock()) held->issue();
  }

 private:
  static Bytes taken(BlockCache& cache, size_t size) {
    const std::shared_ptr<void> block = size > 0 ? cache.take(size) : nullptr;
    return {block, block.get(), size};
  }
  static std::shared_ptr<BlockCache> new_cache() {
    return std::make_shared<BlockCache>(
        BlockCache::Source{[](size_t size) { return std::aligned_alloc(256, round_up(size, 256)); },
                           [](void* block, size_t /*size*/) { std::free(block); }, SIZE_MAX, true});
  }

  std::weak_ptr<Backlog> backlog_;
  std::shared_ptr<BlockCache> blocks_ = new_cache();
  std::shared_ptr<BlockCache> uploads_ = new_cache();
};

}  // namespace

std::shared_ptr<Device> following_device() { return std::make_shared<FollowingDevice>(); }

float with_epilogue(const gpu::Product& product, size_t index, size_t row, float sum) {
  if (product.addend != nullptr) sum += product.addend[index];
  const ConstMatrix bias{static_cast<const float*>(product.bias)};
  return bias.data == nullptr ? sum : sum + gpu::stored(bias, product.narrow).get(0, row);
}

void sort_on_host(const gpu::KeySort& sort) {
  std::vector<size_t> order(sort.count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return sort.keys[i]; });
  for (std::uint32_t place = 0, distinct = 0; place < sort.count; ++place) {
    sort.sorted_keys[place] = sort.keys[order[place]];
    sort.sorted_positions[place] = sort.positions[order[place]];
    distinct += place == 0 || sort.sorted_keys[place] != sort.sorted_keys[place - 1] ? 1 : 0;
    sort.distinct_so_far[place] = distinct;
  }
}

void run_on_host(const gpu::Launch& launch, unsigned turn) {
  std::visit([turn](const auto& kernel) { run_grid(kernel, turn); }, launch);
}

std::shared_ptr<Kernels> cuda_kernels_on_host(const std::shared_ptr<Device>& device,
                                              std::shared_ptr<HostReplays> replays) {
  return gpu::queue_kernels(device, std::make_unique<HostQueue>(std::move(replays)));
}

}  // namespace lockstep::testing
