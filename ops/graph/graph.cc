#include "ops/graph/graph.h"

#include <algorithm>

#include "ops/graph/op.h"

namespace lockstep::ir {

Values Op::gradients(const Derivation& /*node*/) const {
  throw mistake("gradients: the gradient of an activation has no gradient of its own");
}

ValueType result_type(const Values& inputs, Shape shape) {
  checked_count(shape);
  ValueType type{std::move(shape), ElementType::kInteger};
  for (const Value& input : inputs) {
    if (type.element == ElementType::kInteger) type.element = input.type().element;
    type.level = std::max(type.level, input.level());
    type.varies |= input.type().varies;
    type.differs |= input.type().differs;
  }
  return type;
}

Values Graph::add(std::shared_ptr<const Op> op, const Values& inputs,
                  std::vector<std::optional<ValueType>> outputs) {
  Node node{std::move(op), std::vector<ValueId>(inputs.size()), std::vector(outputs.size(), kAbsent), label};
  std::ranges::transform(inputs, node.inputs.begin(), &Value::id);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::optional<ValueType>& type = outputs[i];
    if (!type) continue;
    node.outputs[i] = types_.size();
    types_.push_back(std::move(*type));
    places_.push_back(nodes_.size());
  }
  return values(nodes_.emplace_back(std::move(node)).outputs);
}

Values Graph::add_copy(const Graph& source, const Node& node, const Values& inputs) {
  std::vector<std::optional<ValueType>> outputs(node.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] != kAbsent) outputs[i] = source.type(node.outputs[i]);
  }
  return add(node.op, inputs, std::move(outputs));
}

Values Graph::values(const std::vector<ValueId>& ids) {
  Values handles(ids.size());
  std::ranges::transform(ids, handles.begin(), [&](ValueId id) { return Value(*this, id); });
  return handles;
}

void Graph::set_results(const Values& values) {
  results.resize(values.size());
  std::ranges::transform(values, results.begin(), &Value::id);
}

Level level_of(const Graph& graph, const Node& node) {
  Level level = Level::kShared;
  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *ids) {
      if (id != kAbsent) level = std::max(level, graph.type(id).level);
    }
  }
  return level;
}

std::vector<std::vector<Use>> uses_of(const Graph& graph) {
  std::vector<std::vector<Use>> uses(graph.value_count());
  for (size_t place = 0; place < graph.nodes().size(); ++place) {
    const std::vector<ValueId>& inputs = graph.nodes()[place].inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != kAbsent) uses[inputs[i]].push_back({place, i});
    }
  }
  for (const ValueId result : graph.results) uses[result].emplace_back();
  return uses;
}

}  // namespace lockstep::ir
