#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

// The shift keeps the exponentials finite, and changes neither the result nor its gradient.
Value below_maximum(Value x, size_t dim) { return x - maximum(stop_gradient(x), dim); }

}  // namespace

Value softmax(Value x, size_t dim) {
  const Value weights = map(Function::kExp, below_maximum(x, dim));
  return weights / sum(weights, dim);
}

Value log_softmax(Value x, size_t dim) {
  const Value shifted = below_maximum(x, dim);
  return shifted - map(Function::kLog, sum(map(Function::kExp, shifted), dim));
}

}  // namespace lockstep::ir
