// The layers that multiply matrices, and the others of a multilayer perceptron.

#include <cmath>

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

Value linear(Declaration& layer) {
  const Value x = layer.input_before_weights(2);
  const bool each = layer.flag("each", false);
  const size_t width = layer.count("width");
  const size_t inputs = each ? x.dim() : x.width();
  const Shape result = each ? ir::with_extent(x.shape(), x.shape().size() - 1, width) : Shape{width};
  const auto with = [&](Value weight, Value bias) {
    return ir::linear(x, x.width() / inputs, weight, bias, result);
  };
  if (layer.has_given_weights())
    return with(layer.given_weight(1, {width, inputs}), layer.given_weight(2, {width}));
  const float scale = layer.init(1 / std::sqrt(static_cast<double>(inputs)));
  const Value weight = layer.weight({width, inputs}, scale);
  return with(weight, layer.flag("bias", true) ? layer.bias(width, scale) : Value());
}

Value bias(Declaration& layer) {
  const Value x = layer.input();
  return ir::add_bias(x, layer.bias(x.width(), 0));
}

Value vectors(Declaration& layer) {
  const Value x = layer.input();
  const size_t dim = layer.count("dim");
  return ir::scale_vectors(x, layer.weight({x.width(), dim}, layer.init(0.05)));
}

Value batch_norm(Declaration& layer) {
  const Value x = layer.input_before_weights(2);
  if (ir::is_ragged(x.level()))
    throw layer.mistake("batch_norm cannot take the positions of a sequence", "use op = \"layer_norm\"");
  if (layer.has_given_weights() && layer.given_weight(2, x.shape()))
    return ir::batch_norm(x, layer.given_weight(1, x.shape()), layer.given_weight(2, x.shape()));
  layer.inputs(1);
  const Value gain = layer.weight(x.shape(), 0, 1);
  const Value offset = layer.bias(x.width(), 0);
  const Value mean = layer.running_average("running_mean", x.shape(), 0);
  const Value variance = layer.running_average("running_var", x.shape(), 1);
  return ir::add_bias(ir::batch_norm(x, mean, variance) * gain, offset);
}

Value dropout(Declaration& layer) {
  const Value x = layer.input();
  return ir::dropout(x, ir::noise_of(layer.number("rate", {}, 1), layer.stream("dropout")));
}

Value matmul(Declaration& layer) {
  const Value left = floats(layer.inputs(2)[0]);
  return ir::matmul(left, floats(layer.inputs(2)[1]));
}

Value einsum(Declaration& layer) {
  const Value left = floats(layer.inputs(2)[0]);
  return ir::product(ir::parse_einsum(layer.text("formula")), left, floats(layer.inputs(2)[1]));
}

}  // namespace

std::vector<LayerKind> dense_layers() {
  return {{"linear", linear}, {"bias", bias},     {"vectors", vectors},      {"dropout", dropout},
          {"matmul", matmul}, {"einsum", einsum}, {"batch_norm", batch_norm}};
}

}  // namespace lockstep::layers
