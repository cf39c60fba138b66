// What is made of a sample's vectors together: their sum, mean or maximum, or the products of their pairs.

#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

using kernel::Pooling;

size_t pairs_of(size_t vectors) { return vectors * (vectors - 1) / 2; }

struct PoolShape {
  Pooling pooling = Pooling::kSum;
  size_t vectors = 0;
  size_t dim = 0;

  std::vector<Multiplication> multiplications(size_t count) const {
    return std::vector(pooling == Pooling::kPairDots ? count : 0,
                       Multiplication{pairs_of(vectors), 1, dim, 1});
  }
};

// Takes the result's gradient, and the input.
class PoolBackward final : public Op {
 public:
  explicit PoolBackward(PoolShape shape) : shape_(shape) {}

  void run(const Launch& launch) const override {
    launch.kernels.run(
        kernel::PoolVectorsBackward{shape_.pooling, shape_.dim, launch.x[1], launch.x[0], launch.y[0]});
  }
  std::vector<Multiplication> multiplications() const override { return shape_.multiplications(2); }

 private:
  PoolShape shape_;
};

Value pair_dots(Value x) {
  const size_t vectors = x.vectors();
  std::vector<float> below_diagonal;
  for (size_t i = 0; i < vectors; ++i) {
    for (size_t j = 0; j < i; ++j) below_diagonal.push_back(static_cast<float>(i * vectors + j));
  }
  const Value dots = flatten(product({"ie", "je", "ij"}, x, x));
  return take(dots, constant(x.graph(), {below_diagonal.size()}, below_diagonal, ElementType::kInteger), 0);
}

class Pool final : public Op {
 public:
  explicit Pool(PoolShape shape) : shape_(shape) {}

  Value decompose(const Values& inputs) const override {
    const Value x = reshape(inputs[0], {shape_.vectors, shape_.dim});
    if (shape_.pooling == Pooling::kPairDots) return pair_dots(x);
    if (shape_.pooling == Pooling::kMean) return mean(x, 0);
    if (shape_.pooling == Pooling::kMax) return maximum(x, 0);
    const Value total = sum(x, 0);
    if (shape_.pooling == Pooling::kSum) return total;
    const Value squares = sum(x * x, 0);
    return (total * total - squares) / 2;
  }

  Values gradients(const Derivation& node) const override {
    return {emit(PoolBackward(shape_), {node.dy[0], node.x[0]}, node.x[0].type())};
  }
  void run(const Launch& launch) const override {
    launch.kernels.run(kernel::PoolVectors{shape_.pooling, shape_.dim, launch.x[0], launch.y[0]});
  }
  std::vector<Multiplication> multiplications() const override { return shape_.multiplications(1); }

 private:
  PoolShape shape_;
};

}  // namespace

Value pool(Pooling pooling, Value x, size_t dim) {
  x = per_sample(x);
  const size_t vectors = x.width() / dim;
  return emit(Pool({pooling, vectors, dim}), {x},
              result_type({x}, {pooling == Pooling::kPairDots ? pairs_of(vectors) : dim}));
}

}  // namespace lockstep::ir
