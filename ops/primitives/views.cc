// The primitives whose output can share its input's memory.

#include "ops/primitives/matrices.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

// The same elements under another shape or type. A plan never runs it.
class Rename final : public Op {
 public:
  explicit Rename(bool differentiable) : differentiable_(differentiable) {}

  Values gradients(const Derivation& node) const override {
    return {cast(reshape(node.dy[0], node.x[0].shape()), node.x[0].type().element)};
  }
  void run(const Launch& /*launch*/) const override {}
  Traits traits() const override {
    return {.view = 0, .differentiable = differentiable_, .parts = Traits::kEachElement};
  }

 private:
  bool differentiable_;
};

class Lift final : public Op {
 public:
  // The gradient of a shared value stays with each lane. The lanes add in their tree, outside the graph.
  Values gradients(const Derivation& node) const override {
    return {node.dy[0].level() >= Level::kSample ? sum_samples(node.dy[0]) : node.dy[0]};
  }
  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    copy_rows(launch.kernels, {launch.x[0].data, y.rows, y.width, 0}, y);
  }
  Traits traits() const override { return {.view = 0}; }
};

}  // namespace

Value reshape(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  if (checked_count(shape) != x.width())
    throw mistake("reshape: the shape {} cannot become {}", text_of(x.shape()), text_of(shape));
  return emit(Rename(true), {x}, result_type({x}, shape));
}

Value cast(Value x, ElementType element) {
  if (element == x.type().element) return x;
  ValueType type = x.type();
  type.element = element;
  return emit(Rename(true), {x}, type);
}

Value stop_gradient(Value x) { return emit(Rename(false), {x}, x.type()); }

Value lift(Value x, Level level) {
  if (x.level() == level) return x;
  if (is_ragged(x.level()))
    throw mistake("its inputs are the positions of different sequences; pool one of them first");
  require(x.level() < level, "a value is lifted to a higher level");
  if (x.level() != Level::kShared) return spread(x, level);
  ValueType type = x.type();
  type.level = level;
  return emit(Lift(), {x}, type);
}

Value per_sample(Value x) { return x.level() >= Level::kSample ? x : copy(lift(x, Level::kSample)); }

}  // namespace lockstep::ir
