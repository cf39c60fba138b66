// The layers that work along one dimension, or over a sample's vectors.

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

using kernel::Pooling;
using Reduction = Value (*)(Value x, size_t dim);

Value along_axis(Declaration& layer, Reduction reduce, Value x, size_t axis) {
  const Value reduced = reduce(x, axis);
  if (layer.flag("keep", false)) return reduced;
  Shape shape = reduced.shape();
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return ir::reshape(reduced, shape);
}

template <Pooling kPooling, Reduction kReduce>
Value reduced(Declaration& layer) {
  const Value x = layer.input();
  return layer.has("axis") ? along_axis(layer, kReduce, x, layer.axis(x)) : ir::pool(kPooling, x, x.dim());
}

Value total(Declaration& layer) { return ir::pool(Pooling::kSum, layer.input(), 1); }

template <Pooling kPooling>
Value of_pairs(Declaration& layer) {
  const Value x = layer.input();
  if (x.vectors() < 2) {
    throw layer.mistake("its input is a single vector, which has no pairs",
                        "give it an embedding of several columns, or a concat of vectors of one width");
  }
  return ir::pool(kPooling, x, x.dim());
}

// Of elements that tie, the first wins.
Value first_largest(Value x, size_t dim) {
  const size_t length = x.shape()[dim];
  const Value indices =
      ir::reshape(ir::iota(x.graph(), length), ir::with_extent(Shape(x.shape().size(), 1), dim, length));
  const Value from_end = ir::combine(ir::Operator::kSubtract, static_cast<float>(length), indices);
  const Value wins = ir::combine(ir::Operator::kEqual, x, ir::maximum(x, dim));
  const Value first =
      ir::combine(ir::Operator::kSubtract, static_cast<float>(length), ir::maximum(wins * from_end, dim));
  return ir::cast(first, ir::ElementType::kInteger);
}

Value argmax(Declaration& layer) {
  const Value x = layer.input();
  return along_axis(layer, first_largest, x, layer.axis(x, -1));
}

template <Reduction kNormalise>
Value normalised(Declaration& layer) {
  const Value x = layer.input();
  return kNormalise(x, layer.axis(x, -1));
}

}  // namespace

std::vector<LayerKind> reduction_layers() {
  return {{"sum", reduced<Pooling::kSum, ir::sum>},
          {"mean", reduced<Pooling::kMean, ir::mean>},
          {"max", reduced<Pooling::kMax, ir::maximum>},
          {"total", total},
          {"pairs", of_pairs<Pooling::kPairs>},
          {"dots", of_pairs<Pooling::kPairDots>},
          {"argmax", argmax},
          {"softmax", normalised<ir::softmax>},
          {"log_softmax", normalised<ir::log_softmax>}};
}

}  // namespace lockstep::layers
