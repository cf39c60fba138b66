#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

class GateBackward final : public Op {
 public:
  explicit GateBackward(size_t vectors) : vectors_(vectors) {}

  void run(const Launch& launch) const override {
    launch.kernels.run(kernel::GateBackward{by_vector(launch.x[0], vectors_),
                                            by_vector(launch.x[1], vectors_),
                                            by_vector(launch.y[0], vectors_)});
  }
  Traits traits() const override { return {.packed = packed_if_many(vectors_, {bits(0, 1), 1})}; }

 private:
  size_t vectors_;
};

class Gate final : public Op {
 public:
  explicit Gate(size_t vectors) : vectors_(vectors) {}

  Value decompose(const Values& inputs) const override {
    const size_t half = inputs[0].dim() / 2;
    const size_t last = inputs[0].shape().size() - 1;
    const Value a = slice(inputs[0], last, 0, half);
    return a * map(Function::kSigmoid, a) * slice(inputs[0], last, half, 2 * half);
  }
  Values gradients(const Derivation& node) const override {
    return {emit(GateBackward(vectors_), {node.x[0], node.dy[0]}, node.x[0].type())};
  }
  void run(const Launch& launch) const override {
    launch.kernels.run(kernel::Gate{by_vector(launch.x[0], vectors_), by_vector(launch.y[0], vectors_)});
  }
  Traits traits() const override { return {.packed = packed_if_many(vectors_, {1, 1}), .parts = vectors_}; }

 private:
  size_t vectors_;
};

}  // namespace

Value gate(Value x) {
  if (x.dim() % 2 != 0) throw mistake("its input's vectors are {} wide, which has no two halves", x.dim());
  x = per_sample(x);
  return emit(Gate(x.vectors()), {x},
              result_type({x}, with_extent(x.shape(), x.shape().size() - 1, x.dim() / 2)));
}

}  // namespace lockstep::ir
