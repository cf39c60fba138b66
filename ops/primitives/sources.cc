// The primitives that have no inputs.

#include <numeric>

#include "ops/primitives/matrices.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

class Constant final : public Op {
 public:
  explicit Constant(const std::vector<float>& elements) : elements_(Array<float>::copy_of(elements)) {}

  Bytes constants(const LaneRange& /*largest*/) const override { return elements_.bytes(); }
  void run(const Launch& launch) const override {
    const size_t count = elements_.size();
    copy_rows(launch.kernels, {static_cast<const float*>(launch.constants), 1, count, count}, launch.y[0]);
  }

 private:
  Array<float> elements_;
};

class Fill final : public Op {
 public:
  explicit Fill(float number) : number_(number) {}

  void run(const Launch& launch) const override {
    in_tiles(launch, launch.y[0].rows, [&](const auto& view) {
      const Matrix y = view(launch.y[0]);
      clear(launch.kernels, y);
      if (number_ != 0) launch.kernels.run(kernel::Combine{Operator::kAdd, y, {}, y, number_});
    });
  }

 private:
  float number_;
};

}  // namespace

Value input(Graph& graph, ValueType type, size_t buffer, size_t offset) {
  const auto op = std::make_shared<Input>();
  op->buffer = buffer;
  op->offset = offset;
  return graph.add(op, {}, {std::move(type)})[0];
}

std::vector<ValueId> inputs_of(const Graph& graph) {
  std::vector<ValueId> inputs;
  for (const Node& node : graph.nodes()) {
    if (node.as<Input>() != nullptr) inputs.push_back(node.outputs[0]);
  }
  return inputs;
}

Value constant(Graph& graph, const Shape& shape, const std::vector<float>& elements, ElementType element) {
  return graph.add(std::make_shared<Constant>(elements), {}, {ValueType{shape, element}})[0];
}

Value scalar(Graph& graph, float number) { return fill(graph, {}, number); }

Value iota(Graph& graph, size_t count) {
  std::vector<float> elements(count);
  std::iota(elements.begin(), elements.end(), 0.0F);
  return constant(graph, {count}, elements, ElementType::kInteger);
}

Value fill(Graph& graph, ValueType type, float number) {
  checked_count(type.shape);
  type.differs = 0;
  return graph.add(std::make_shared<Fill>(number), {}, {std::move(type)})[0];
}

}  // namespace lockstep::ir
