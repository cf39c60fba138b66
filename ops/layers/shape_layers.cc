// The layers that join, cut and rearrange values.

#include <fmt/format.h>

#include <algorithm>

#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

// Without an axis, vectors of one width stay vectors, and anything else becomes one long vector.
Value concat(Declaration& layer) {
  Values parts = layer.inputs_from(1);
  if (layer.has("axis")) return ir::concat(parts, layer.axis(parts[0]));
  const size_t dim = parts[0].dim();
  const bool alike = std::ranges::all_of(parts, [&](Value part) { return part.dim() == dim; });
  // The last comes first, so that the gradients of an input that is named twice add in the order of the list.
  for (size_t i = parts.size(); i-- > 0;) parts[i] = ir::flatten(parts[i]);
  const Value whole = ir::concat(parts, 0);
  return alike ? ir::reshape(whole, ir::vectors_of(whole.width() / dim, dim)) : whole;
}

// Without an axis it counts elements, and whole vectors stay vectors.
Value slice(Declaration& layer) {
  const size_t from = layer.count("from", 0, 0);
  const Value x = layer.inputs(1)[0];
  const size_t width = layer.count("width");
  if (layer.has("axis")) return ir::slice(x, layer.axis(x), from, from + width);
  if (from + width > x.width())
    throw layer.mistake(fmt::format("from + width is {}, but its input is {} wide", from + width, x.width()));
  const Value part = ir::slice(ir::flatten(x), 0, from, from + width);
  return from % x.dim() == 0 && width % x.dim() == 0
             ? ir::reshape(part, ir::vectors_of(width / x.dim(), x.dim()))
             : part;
}

Value reshape(Declaration& layer) { return ir::reshape(layer.inputs(1)[0], layer.counts("shape")); }
Value broadcast(Declaration& layer) { return ir::broadcast(layer.inputs(1)[0], layer.counts("shape")); }
Value transpose(Declaration& layer) { return ir::transpose(layer.inputs(1)[0], layer.counts("order", 0)); }

Value gather(Declaration& layer) {
  const Value x = layer.inputs(2)[0];
  Value ids = layer.inputs(2)[1];
  if (ids.type().element != ir::ElementType::kInteger)
    throw layer.mistake("its second input holds the indices, and is not of integers",
                        "pass it through op = \"integer\"");
  const size_t axis = layer.axis(x, 0);
  if (!layer.flag("batched", false)) {
    Shape repeated(x.shape().data(), &x.shape()[axis]);
    repeated.insert(repeated.end(), ids.shape().begin(), ids.shape().end());
    ids = ir::broadcast(ids, repeated);
  }
  return ir::take(x, ids, axis);
}

}  // namespace

std::vector<LayerKind> shape_layers() {
  return {{"concat", concat},       {"slice", slice},         {"reshape", reshape},
          {"broadcast", broadcast}, {"transpose", transpose}, {"gather", gather}};
}

}  // namespace lockstep::layers
