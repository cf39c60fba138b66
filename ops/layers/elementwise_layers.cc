// The layers that work on each element by itself.

#include <algorithm>
#include <cmath>

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

using ir::ElementType;
using kernel::Function;
using enum kernel::Operator;

template <Function kFunction>
Value mapped(Declaration& layer) {
  return ir::map(kFunction, layer.input());
}

Value gelu(Declaration& layer) {
  return ir::map(layer.flag("exact", false) ? Function::kExactGelu : Function::kGelu, layer.input());
}

Value silu_layer(Declaration& layer) { return silu(layer.input()); }

Value swiglu(Declaration& layer) { return ir::gate(layer.input()); }

Value rsqrt(Declaration& layer) { return ir::combine(kDivide, 1, ir::map(Function::kSqrt, layer.input())); }
Value integer(Declaration& layer) {
  return ir::cast(ir::map(Function::kTruncate, layer.input()), ElementType::kInteger);
}
Value stop_gradient(Declaration& layer) { return ir::stop_gradient(layer.inputs(1)[0]); }

// Two inputs with equally many elements pair up in order, unless they are of one rank and broadcast.
Value paired_with(Value first, Value x) {
  const auto stretch = [](size_t one, size_t other) { return one == other || one == 1 || other == 1; };
  if (x.width() != first.width() || std::ranges::equal(x.shape(), first.shape(), stretch)) return x;
  return ir::reshape(x, first.shape());
}

// Two inputs, or one and the key `value`.
std::pair<Value, Value> two_sides(Declaration& layer) {
  if (!layer.has("value")) return {layer.inputs(2)[0], paired_with(layer.inputs(2)[0], layer.inputs(2)[1])};
  const float value = layer.real("value");
  const ElementType element = std::trunc(value) == value ? ElementType::kInteger : ElementType::kFloat32;
  return {layer.inputs(1)[0], ir::fill(layer.graph(), {{}, element}, value)};
}

template <kernel::Operator kOperator>
Value combined(Declaration& layer) {
  const auto [left, right] = two_sides(layer);
  return ir::combine(kOperator, kOperator == kDivide ? floats(left) : left, right);
}

Value add(Declaration& layer) {
  if (layer.has("value")) return combined<kAdd>(layer);
  const Values& terms = layer.inputs_from(2);
  Value total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = total + paired_with(total, terms[i]);
  return total;
}

template <kernel::Operator kOperator, bool kSwapped = false>
Value compared(Declaration& layer) {
  const auto [left, right] = two_sides(layer);
  return ir::cast(kSwapped ? ir::combine(kOperator, right, left) : ir::combine(kOperator, left, right),
                  ElementType::kInteger);
}

Value not_equal(Declaration& layer) { return ir::combine(kEqual, compared<kEqual>(layer), 0); }

Value where(Declaration& layer) {
  const Values& inputs = layer.inputs(3);
  return ir::where(inputs[0], inputs[1], inputs[2]);
}

Value mask(Declaration& layer) {
  const Values& inputs = layer.inputs(2);
  const Value hidden = ir::scalar(layer.graph(), layer.real("value", -INFINITY));
  return ir::where(inputs[1], inputs[0], hidden);
}

}  // namespace

std::vector<LayerKind> elementwise_layers() {
  return {{"relu", mapped<Function::kRelu>},
          {"sigmoid", mapped<Function::kSigmoid>},
          {"tanh", mapped<Function::kTanh>},
          {"gelu", gelu},
          {"silu", silu_layer},
          {"swiglu", swiglu},
          {"exp", mapped<Function::kExp>},
          {"log", mapped<Function::kLog>},
          {"sqrt", mapped<Function::kSqrt>},
          {"rsqrt", rsqrt},
          {"integer", integer},
          {"stop_gradient", stop_gradient},
          {"add", add},
          {"subtract", combined<kSubtract>},
          {"multiply", combined<kMultiply>},
          {"divide", combined<kDivide>},
          {"minimum", combined<kMin>},
          {"maximum", combined<kMax>},
          {"equal", compared<kEqual>},
          {"not_equal", not_equal},
          {"less", compared<kLess>},
          {"less_equal", compared<kLessEqual>},
          {"greater", compared<kLess, true>},
          {"greater_equal", compared<kLessEqual, true>},
          {"where", where},
          {"mask", mask}};
}

}  // namespace lockstep::layers
