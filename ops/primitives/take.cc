#include <algorithm>

#include "ops/graph/op.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

// Takes the ids and the result's gradient. For a shared x, it adds up each lane's samples.
class TakeBackward final : public Op {
 public:
  explicit TakeBackward(kernel::TakeShape shape) : shape_(shape) {}

  void run(const Launch& launch) const override {
    const size_t terms = launch.x[1].rows / launch.y[0].rows;
    launch.kernels.run(kernel::TakeBackward{shape_, terms, launch.x[0], launch.x[1], launch.y[0]});
  }

 private:
  kernel::TakeShape shape_;
};

class Take final : public Op {
 public:
  Take(kernel::TakeShape shape, bool shared) : shape_(shape), shared_(shared) {}

  Values gradients(const Derivation& node) const override {
    const Value g = node.dy[0];
    ValueType type = result_type({g}, node.x[0].shape());
    if (shared_) type.level = Level::kLane;
    return {emit(TakeBackward(shape_), {lift(node.x[1], g.level()), g}, type)};
  }

  void run(const Launch& launch) const override {
    ConstMatrix x = launch.x[0];
    if (shared_) x.stride = 0;
    launch.kernels.run(kernel::Take{shape_, x, launch.x[1], launch.y[0]});
  }

  Traits traits() const override { return {.parts = shape_.groups * (shared_ ? shape_.picks : 1)}; }

 private:
  kernel::TakeShape shape_;
  bool shared_;  // Whether x is.
};

}  // namespace

Value take(Value x, Value ids, size_t dim) {
  const Shape& from = x.shape();
  expect_dimension("gather", from, dim);
  if (ids.type().element != ElementType::kInteger) throw mistake("gather: its indices are not integers");
  if (ids.shape().size() < dim || !std::equal(from.data(), &from[dim], ids.shape().begin())) {
    throw mistake("gather: the shapes {} and {} differ before dimension {}", text_of(from),
                  text_of(ids.shape()), dim);
  }
  Shape shape = ids.shape();
  shape.insert(shape.end(), from.data() + dim + 1, from.data() + from.size());
  const ValueType type = result_type({x, ids}, shape);
  const kernel::TakeShape sizes{count_of(from, 0, dim), from[dim], count_of(ids.shape(), dim),
                                count_of(from, dim + 1)};
  return emit(Take(sizes, x.level() == Level::kShared), {x, lift(ids, type.level)}, type);
}

}  // namespace lockstep::ir
