// The primitives that work on each element by itself.

#include "ops/primitives/matrices.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

using enum kernel::Operator;

// Padding rows hold whatever follows from zeros. Their gradients are zero, but zero times an infinity would
// put a NaN into a weight's gradient. So an op that can leave the finite numbers writes zeros there.
template <class Run>
void on_real_rows(const Launch& launch, bool clears_padding, const Run& run) {
  const Matrix& y = launch.y[0];
  const size_t rows = clears_padding ? launch.range.samples : y.rows;
  in_tiles(launch, rows, run);
  if (rows < y.rows) clear(launch.kernels, y.row_range(rows, y.rows));
}

// The operands at one shape and one level. A shared one is stretched first, so that it is stretched only
// once.
Values aligned(Values operands) {
  Shape shape = operands[0].shape();
  for (const Value& operand : operands) shape = broadcast_shape(shape, operand.shape());
  const Level level = result_type(operands, shape).level;
  for (Value& operand : operands) operand = lift(broadcast(operand, shape), level);
  return operands;
}

// Takes an activation's result, or a GELU's operand, and the result's gradient.
class ActivationBackward final : public Op {
 public:
  explicit ActivationBackward(Function function) : function_(function) {}

  void run(const Launch& launch) const override {
    in_tiles(launch, launch.y[0].rows, [&](const auto& view) {
      const Matrix kept = view(launch.x[0]);
      launch.kernels.run(kernel::MapBackward{function_, kept, view(launch.x[1]), view(launch.y[0]), kept});
    });
  }

 private:
  Function function_;
};

class Where final : public Op {
 public:
  Values gradients(const Derivation& node) const override {
    const Value zero = scalar(node.dy[0].graph(), 0);
    return {{},
            node.wanted[1] ? where(node.x[0], node.dy[0], zero) : Value(),
            node.wanted[2] ? where(node.x[0], zero, node.dy[0]) : Value()};
  }

  void run(const Launch& launch) const override {
    in_tiles(launch, launch.y[0].rows, [&](const auto& view) {
      launch.kernels.run(
          kernel::Select{view(launch.x[0]), view(launch.x[1]), view(launch.x[2]), view(launch.y[0])});
    });
  }

  Traits traits() const override { return {.parts = Traits::kEachElement}; }
};

Value add_combine(Operator op, const Values& inputs, float constant) {
  Combine combine;
  combine.op = op;
  combine.constant = constant;
  combine.has_padding = inputs[0].level() >= Level::kSample;
  return emit(combine, inputs, result_type(inputs, inputs[0].shape()));
}

Value combine_gradient(const Combine& combine, const Derivation& node, size_t side) {
  const Value g = node.dy[0];
  const auto with_right = [&](Operator op, Value left) {
    return node.x.size() == 2 ? ir::combine(op, left, node.x[1]) : ir::combine(op, left, combine.constant);
  };
  switch (combine.op) {
    case kAdd:
      return g;
    case kSubtract:
      return side == 0 ? g : -g;
    case kMultiply:
      return side == 0 ? with_right(kMultiply, g) : g * node.x[0];
    case kDivide:
      return side == 0 ? with_right(kDivide, g) : -(g / node.x[1] * node.y[0]);
    default:
      // The left side wins a tie for a minimum or a maximum.
      const Value won = g * ir::combine(kEqual, node.x[0], node.y[0]);
      return side == 0 ? won : g - won;
  }
}

}  // namespace

Value map(Function function, Value x) {
  Map map;
  map.function = function;
  map.has_padding = x.level() >= Level::kSample;
  return emit(map, {x}, x.type());
}

Values Map::gradients(const Derivation& node) const {
  const Value g = node.dy[0];
  if (function == Function::kIdentity) return {g};
  if (function == Function::kExp) return {g * node.y[0]};
  if (function == Function::kLog) return {g / node.x[0]};
  if (function == Function::kSqrt) return {g / (node.y[0] * 2)};
  const Values inputs = aligned({is_gelu(function) ? node.x[0] : node.y[0], g});
  return {emit(ActivationBackward(function), inputs, result_type(inputs, g.shape()))};
}

void Map::run(const Launch& launch) const {
  const bool unbounded =
      function == Function::kExp || function == Function::kLog || function == Function::kSqrt;
  on_real_rows(launch, has_padding && unbounded, [&](const auto& view) {
    launch.kernels.run(kernel::Map{function, view(launch.x[0]), view(launch.y[0])});
  });
}

Traits Map::traits() const {
  return {.differentiable = function != Function::kTruncate, .parts = Traits::kEachElement};
}

Value combine(Operator op, Value left, Value right) { return add_combine(op, aligned({left, right}), 0); }
Value combine(Operator op, Value left, float right) { return add_combine(op, {left}, right); }
Value combine(Operator op, float left, Value right) {
  ValueType type = right.type();
  if (type.level >= Level::kSample) type.level = Level::kShared;
  return combine(op, fill(right.graph(), type, left), right);
}

Values Combine::gradients(const Derivation& node) const {
  Values gradients(node.x.size());
  for (size_t side = gradients.size(); side-- > 0;) {
    if (node.wanted[side]) gradients[side] = combine_gradient(*this, node, side);
  }
  return gradients;
}

void Combine::run(const Launch& launch) const {
  on_real_rows(launch, has_padding && op == kDivide, [&](const auto& view) {
    const Matrix right = launch.x.size() == 2 ? view(launch.x[1]) : Matrix();
    launch.kernels.run(kernel::Combine{op, view(launch.x[0]), right, view(launch.y[0]), constant});
  });
}

Traits Combine::traits() const {
  return {.differentiable = op != kEqual && op != kLess && op != kLessEqual, .parts = Traits::kEachElement};
}

Value where(Value condition, Value if_so, Value if_not) {
  const Values inputs = aligned({condition, if_so, if_not});
  return emit(Where(), inputs, result_type({inputs[1], inputs[2]}, inputs[0].shape()));
}

}  // namespace lockstep::ir
