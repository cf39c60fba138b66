// Sums and maxima. They run as segments of one length, so they have the same bits on every device.

#include <limits>

#include "ops/primitives/matrices.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

using kernel::Reduction;

Bytes even_offsets(size_t segments, size_t length) {
  if (segments * length >= std::numeric_limits<std::uint32_t>::max())
    throw mistake("a sum or a maximum has more than 2^32 - 2 rows to go through");
  const auto offsets = Array<std::uint32_t>::allocate(segments + 1);
  for (size_t i = 0; i <= segments; ++i) offsets[i] = static_cast<std::uint32_t>(i * length);
  return offsets.bytes();
}

// Each row of y reduces the rows of x between two offsets.
void reduce_rows(const Launch& launch, const void* offsets, Reduction reduction, ConstMatrix x, Matrix y) {
  const kernel::Segments segments{static_cast<const std::uint32_t*>(offsets), y.rows, x.rows};
  launch.kernels.run(kernel::SegmentReduce{reduction, segments, kernel::reading(x), kernel::writing(y)});
}

class Reduce final : public Op {
 public:
  Reduce(Reduction reduction, const ValueType& input, size_t dim)
      : reduction_(reduction),
        level_(input.level),
        dim_(dim),
        outer_(count_of(input.shape, 0, dim)),
        length_(input.shape[dim]) {}

  Values gradients(const Derivation& node) const override {
    if (reduction_ == Reduction::kSum) return {broadcast(node.dy[0], node.x[0].shape())};
    const Value won = combine(Operator::kEqual, node.x[0], node.y[0]);
    return {won * (node.dy[0] / sum(won, dim_))};
  }

  Bytes constants(const LaneRange& largest) const override {
    return even_offsets(largest.rows_of(level_) * outer_, length_);
  }

  void run(const Launch& launch) const override {
    const Matrix y = by_vector(launch.y[0], outer_);
    reduce_rows(launch, launch.constants, reduction_,
                packed_matrix(launch.x[0].data, y.rows * length_, y.width), y);
  }

  Traits traits() const override { return {.packed = {1, outer_ > 1 ? 1U : 0U}, .parts = outer_}; }

 private:
  Reduction reduction_;
  Level level_;
  size_t dim_;
  size_t outer_;
  size_t length_;
};

class SumSamples final : public Op {
 public:
  Bytes constants(const LaneRange& largest) const override {
    return even_offsets(largest.lanes, largest.lane_rows);
  }
  Values gradients(const Derivation& node) const override { return {lift(node.dy[0], node.x[0].level())}; }

  void run(const Launch& launch) const override {
    const SequenceFeed* sequence = launch.range.sequence;
    reduce_rows(launch, sequence != nullptr ? sequence->whole : launch.constants, Reduction::kSum,
                launch.x[0], launch.y[0]);
  }
};

Value reduce(const char* name, Reduction reduction, Value x, size_t dim) {
  expect_dimension(name, x.shape(), dim);
  if (x.shape()[dim] == 1) return x;
  return emit(Reduce(reduction, x.type(), dim), {x}, result_type({x}, with_extent(x.shape(), dim, 1)));
}

}  // namespace

Value sum(Value x, size_t dim) { return reduce("sum", Reduction::kSum, x, dim); }
Value maximum(Value x, size_t dim) { return reduce("max", Reduction::kMax, x, dim); }

Value mean(Value x, size_t dim) {
  const Value total = sum(x, dim);
  return total / static_cast<float>(x.shape()[dim]);
}

Value sum_samples(Value x) {
  ValueType type = x.type();
  type.level = Level::kLane;
  return emit(SumSamples(), {x}, type);
}

}  // namespace lockstep::ir
