// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_PACKER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_PACKER_INL_H
#undef LOCKSTEP_OPS_CPU_PACKER_INL_H
#else
#define LOCKSTEP_OPS_CPU_PACKER_INL_H
#endif

#include "ops/kernels/cpu/product.h"
#include "ops/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// A tile's chains fill three quarters of the registers. A panel is the columns of one tile.
constexpr std::size_t kTileRows = 6;
constexpr std::size_t kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr std::size_t kPanelWidth = kPanelVectors * kWidth;

// Copies a side of a product into panels, a square of cache lines at a time. A product
// takes a step between its tiles, so the copy's waits for memory hide behind multiply-adds. Zeros fill the
// rows up to a whole vector.
class Packer {
 public:
  enum class Order : std::uint8_t { kRowByRow, kAsStored };

  Packer() = default;
  Packer(Side source, float* target, std::size_t row_step, std::size_t panel_step, Order order)
      : source_(source.stored.data),
        stride_(source.stored.stride),
        rows_(source.rows()),
        width_(source.width()),
        transposed_(source.transposed),
        goes_down_(order == Order::kAsStored && source.transposed),
        target_(target),
        row_step_(row_step),
        panel_step_(panel_step) {
    for (std::size_t i = 0; i < kSquaresAhead; ++i) want_next_square();
    request(kLine);
  }

  // So that about this many calls of step() do it all.
  void spread_over(std::size_t steps) {
    squares_ = ceil_div(rows_, kLine) * ceil_div(width_, kSquareWidth);
    steps_ = HWY_MAX(steps, 1);
    lines_per_step_ = ceil_div(squares_ * kLine, steps_) + 1;
  }

  HWY_INLINE void step() {
    if (!holds(next_)) return;
    request(lines_per_step_);
    for (credit_ += squares_; credit_ >= steps_ && holds(next_); credit_ -= steps_) copy_square();
  }

  void finish_rows(std::size_t count) {
    while (holds(next_) && next_.row < count) {
      copy_square();
      request(kLine);
    }
  }
  void finish() { finish_rows(SIZE_MAX); }

 private:
  static constexpr std::size_t kSquareWidth = HWY_MIN(kLine, kPanelWidth);
  static constexpr std::size_t kSquaresAhead = 2;

  struct Corner {
    std::size_t row = 0;
    std::size_t column = 0;
  };

  bool holds(const Corner& corner) const { return corner.row < rows_ && corner.column < width_; }

  HWY_INLINE void advance(Corner& corner) const {
    (goes_down_ ? corner.row : corner.column) += goes_down_ ? kLine : kSquareWidth;
    if (holds(corner)) return;
    corner.row = goes_down_ ? 0 : corner.row + kLine;
    corner.column = goes_down_ ? corner.column + kSquareWidth : 0;
  }

  // These are in scalars: copying a view would make the core wait for the stores of the last square.
  HWY_INLINE const float* source_at(const Corner& corner) const {
    return source_ +
           (transposed_ ? corner.column * stride_ + corner.row : corner.row * stride_ + corner.column);
  }
  HWY_INLINE float* target_at(const Corner& corner) const {
    return target_ + corner.row * row_step_ + corner.column / kPanelWidth * panel_step_ +
           corner.column % kPanelWidth;
  }

  // A burst of requests would hold up the product's own loads.
  HWY_INLINE void request(std::size_t lines) {
    for (; lines > 0 && lines_wanted_ > 0; --lines, --lines_wanted_, wanted_ += stride_)
      __builtin_prefetch(wanted_, 0, 2);
  }

  HWY_INLINE void want_next_square() {
    request(kLine);
    if (!holds(fetched_)) return;
    wanted_ = source_at(fetched_) + kSquareWidth - 1;
    lines_wanted_ = kLine;
    advance(fetched_);
  }

  HWY_NOINLINE void copy_square() {
    const float* from = source_at(next_);
    float* to = target_at(next_);
    const std::size_t stride = stride_;
    const std::size_t step = row_step_;
    const std::size_t rows = HWY_MIN(rows_ - next_.row, kLine);
    const std::size_t width = HWY_MIN(width_ - next_.column, kSquareWidth);
    advance(next_);
    if (!transposed_) {
      for (std::size_t r = 0; r < rows; ++r, from += stride, to += step) {
        if (width < kSquareWidth) {
          across(width, [&](auto at) { Whole{at.column}.store(at.load(from), to); });
          continue;
        }
        HWY_UNROLL(4)
        for (Whole at{0}; at.column < kSquareWidth; at.column += kWidth) at.store(at.load(from), to);
      }
    } else if (rows < kLine || width < kSquareWidth) {
      transpose({from, width, rows, stride}, to, step);
    } else {
      for (std::size_t column = 0; column < kSquareWidth; column += kWidth) {
        HWY_UNROLL(4)
        for (std::size_t r = 0; r < kLine; r += 4)
          transpose_four<true>(from + column * stride + r, stride, kWidth, 4, to + r * step + column, step);
      }
    }
    want_next_square();
  }

  const float* source_ = nullptr;
  std::size_t stride_ = 0;
  std::size_t rows_ = 0;
  std::size_t width_ = 0;
  bool transposed_ = false;
  bool goes_down_ = false;
  float* target_ = nullptr;
  std::size_t row_step_ = 0;
  std::size_t panel_step_ = 0;
  Corner next_;
  Corner fetched_;
  const float* wanted_ = nullptr;
  std::size_t lines_wanted_ = 0;
  // It copies squares_ in steps_. Until it is told otherwise, that is one in each.
  std::size_t squares_ = 1;
  std::size_t steps_ = 1;
  std::size_t credit_ = 0;
  std::size_t lines_per_step_ = kLine;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
