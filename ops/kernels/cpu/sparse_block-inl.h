// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#undef LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#else
#define LOCKSTEP_OPS_CPU_SPARSE_BLOCK_INL_H
#endif

#include <array>
#include <utility>

#include "ops/kernels/cpu/vectors-inl.h"
#include "ops/kernels/matrix.h"

// The innermost loops of the sparse products: one block of the left side times one panel of the right.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A core loads fewer vectors a cycle than it can multiply, so skipping zeros row by row would gain nothing.
// Three rows share each load instead, with a loop for each of the seven patterns of zeros that they can have.
constexpr std::size_t kGroupRows = 3;
constexpr unsigned kAllRows = (1U << kGroupRows) - 1;
constexpr std::size_t kMostDisagreements = 32;
// A row of a block has a bit in one word for each of its elements.
constexpr std::size_t kBlockDepth = 64;
// A group's sums fill three quarters of the registers, and a panel fits the first-level cache.
constexpr std::size_t kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
constexpr std::size_t kPanelWidth = kPanelVectors * kWidth;
constexpr std::size_t kPanelFloats = kBlockDepth * kPanelWidth;

// Brings what the next block will read into the second-level cache, a few lines at a time.
class Lookahead {
 public:
  void add(ConstMatrix region) {
    if (region.rows > 0 && region.width > 0) regions_[count_++] = region;
  }

  void spread_over(std::size_t steps) {
    std::size_t runs = 0;
    for (std::size_t i = 0; i < count_; ++i) runs += regions_[i].rows * ceil_div(regions_[i].width, kRun);
    runs_per_step_ = ceil_div(runs, steps);
  }

  HWY_INLINE void step() {
    for (std::size_t i = 0; i < runs_per_step_ && count_ > 0; ++i) {
      ConstMatrix& region = regions_[count_ - 1];
      HWY_UNROLL(4)
      for (std::size_t line = 0; line < kRun; line += kLine)
        __builtin_prefetch(region.data + column_ + line, 0, 2);
      column_ += kRun;
      if (column_ < region.width) continue;
      column_ = 0;
      region.data += region.stride;
      if (--region.rows == 0) --count_;
    }
  }

 private:
  static constexpr std::size_t kRun = 4 * kLine;

  std::array<ConstMatrix, 3> regions_;
  std::size_t count_ = 0;
  std::size_t column_ = 0;
  std::size_t runs_per_step_ = 0;
};

struct Block {
  ConstMatrix left;
  const std::uint64_t* nonzero = nullptr;  // By row, then zeros up to a whole group.
  ConstMatrix panel;                       // Whole vectors of it can be read.
  float* partial = nullptr;                // The sums between blocks: kPanelWidth for each row of each group.
  bool first = false;
  bool last = false;
  const float* bias = nullptr;
  bool relu = false;
  Matrix result;                         // This panel's columns, which the last block writes.
  const std::uint32_t* order = nullptr;  // Which row of the left side and the result each row here is.
};

template <std::size_t kVectors>
using GroupSums = Vector[kGroupRows][kVectors];

// Adds the `chosen` elements of the rows in kPattern.
template <std::size_t kVectors, unsigned kPattern>
HWY_INLINE void add_elements(GroupSums<kVectors>& sums, const Block& block, std::size_t row,
                             std::uint64_t chosen) {
  const float* left[kGroupRows];
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < kGroupRows; ++i) left[i] = block.left.row(block.order[row + i]);
  const float* partial = block.partial + row * kPanelWidth;
  for (; chosen != 0; chosen &= chosen - 1, partial += kLine) {
    // The sums so far arrive a line at a time, in time for the end of the group.
    if constexpr (kPattern == kAllRows) hwy::Prefetch(partial);
    const std::size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(chosen);
    const float* right = block.panel.row(k);
    asm("" : "+r"(right));  // An address with an index costs x86 an extra operation in each multiply.
    Vector factors[kGroupRows];
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < kGroupRows; ++i) {
      factors[i] = (kPattern >> i & 1U) != 0 ? splat(left[i][k]) : zeros();
    }
    HWY_UNROLL(8)
    for (std::size_t v = 0; v < kVectors; ++v) {
      Vector shared = hn::LoadU(Floats(), right + v * kWidth);
#if HWY_ARCH_X86
      // Left alone, the compiler folds the load into each multiply, which undoes the sharing.
      if constexpr ((kPattern & (kPattern - 1)) != 0) asm("" : "+v"(shared.raw));
#endif
      HWY_UNROLL(8)
      for (std::size_t i = 0; i < kGroupRows; ++i) {
        if ((kPattern >> i & 1U) != 0) sums[i][v] = hn::MulAdd(factors[i], shared, sums[i][v]);
      }
    }
  }
}

// Adds the elements that are not zero in just the rows of kPattern, then those of the later patterns but the
// last.
template <std::size_t kVectors, unsigned kPattern>
HWY_INLINE void add_patterns(GroupSums<kVectors>& sums, const Block& block, std::size_t row) {
  std::uint64_t chosen = ~std::uint64_t{0};
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < kGroupRows; ++i)
    chosen &= (kPattern >> i & 1U) != 0 ? block.nonzero[row + i] : ~block.nonzero[row + i];
  add_elements<kVectors, kPattern>(sums, block, row, chosen);
  if constexpr (kPattern + 1 < kAllRows) add_patterns<kVectors, kPattern + 1>(sums, block, row);
}

template <std::size_t kVectors>
HWY_INLINE void add_group(GroupSums<kVectors>& sums, const Block& block, std::size_t row) {
  const std::uint64_t* nonzero = block.nonzero + row;
  const std::uint64_t in_all = nonzero[0] & nonzero[1] & nonzero[2];
  const std::uint64_t in_any = nonzero[0] | nonzero[1] | nonzero[2];
  // Where the rows mostly agree, multiplying a few zeros costs less than six short loops' mispredicted ends.
  const bool agree = hwy::PopCount(in_any ^ in_all) <= kMostDisagreements;
  if (!agree) add_patterns<kVectors, 1>(sums, block, row);
  add_elements<kVectors, kAllRows>(sums, block, row, agree ? in_any : in_all);
}

HWY_INLINE void write_results(const Block& block, std::size_t first_row) {
  for (std::size_t row = first_row; row < HWY_MIN(first_row + kGroupRows, block.result.rows); ++row) {
    float* result = block.result.row(block.order[row]);
    across(block.result.width, [&](auto at) {
      Vector sum = at.load(block.partial + row * kPanelWidth);
      if (block.bias != nullptr) sum = hn::Add(sum, at.load(block.bias));
      at.store(block.relu ? relu(sum) : sum, result);
    });
  }
}

template <std::size_t kVectors>
HWY_NOINLINE void multiply_panel(const Block& shared_block, Lookahead& lookahead) {
  const Block block = shared_block;  // A copy that stores cannot alias.
  for (std::size_t row = 0; row < block.result.rows; row += kGroupRows) {
    float* partial = block.partial + row * kPanelWidth;
    GroupSums<kVectors> sums;
    HWY_UNROLL(24)
    for (std::size_t i = 0; i < kGroupRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zeros();
    add_group<kVectors>(sums, block, row);
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < kGroupRows; ++i) {
      HWY_UNROLL(8)
      for (std::size_t v = 0; v < kVectors; ++v) {
        float* sum = partial + i * kPanelWidth + v * kWidth;
        hn::Store(block.first ? sums[i][v] : hn::Add(hn::Load(Floats(), sum), sums[i][v]), Floats(), sum);
      }
    }
    lookahead.step();
    if (block.last) write_results(block, row);
  }
}

// Uses no more vectors than the result is wide.
template <std::size_t kVectors = kPanelVectors>
HWY_INLINE void multiply_block(const Block& block, Lookahead& lookahead) {
  if constexpr (kVectors > 1) {
    if (block.result.width <= (kVectors - 1) * kWidth) return multiply_block<kVectors - 1>(block, lookahead);
  }
  multiply_panel<kVectors>(block, lookahead);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
