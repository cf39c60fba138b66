#include "ops/mesh/trace.h"

#include "ops/compiler/gradients.h"
#include "ops/graph/rewrite.h"
#include "ops/mesh/shards.h"
#include "ops/primitives/primitives.h"

namespace lockstep::sharding {

ir::Value Trace::varying(ir::Value x, AxisSet axes) {
  const AxisSet added = axes & ~x.type().varies;
  if (added == 0) return x;
  ir::Value& known = varied_[{x.id(), added}];
  if (!known) known = vary(x, peers(grid_->list(added)));
  return known;
}

ir::Values Trace::alike(const char* operation, ir::Values operands) {
  AxisSet varies = 0;
  for (const ir::Value operand : operands) {
    if (operand.type().element != operands[0].type().element)
      throw mistake("{}: the operands' types differ; cast one", operation);
    varies |= operand.type().varies;
  }
  for (ir::Value& operand : operands) operand = varying(operand, varies);
  return operands;
}

ir::Values Trace::gradients(const ir::Values& results, const ir::Values& result_gradients,
                            const ir::Values& wanted) {
  ir::Values gradients = ir::differentiate(graph_, results, result_gradients, wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!gradients[i]) gradients[i] = ir::fill(graph_, wanted[i].type(), 0);
  }
  return gradients;
}

ir::Graph Trace::extract(const ir::Values& results, size_t first) const {
  ir::Graph whole = graph_;
  whole.set_results(results);
  std::erase_if(whole.blocks, [&](const ir::Block& block) { return block.begin < first; });
  return ir::pruned(ir::rewritten(whole, [&](ir::Rewrite& each) {
    if (is_vary(each.node)) return each.inputs;
    return each.place < first ? ir::Values{ir::input(each.to, whole.type(each.node.outputs[0]), each.place)}
                              : each.keep();
  }));
}

ir::Values unwrapped(Trace& trace, const mesh::Values& values) {
  ir::Values inner(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (Access::trace(values[i]).get() != &trace || trace.is_closed())
      throw mistake("a value is used outside the call of the body that made it");
    inner[i] = {trace.graph(), Access::node(values[i])};
  }
  return inner;
}

mesh::Values wrapped(const std::shared_ptr<Trace>& trace, const ir::Values& values) {
  mesh::Values outer;
  outer.reserve(values.size());
  for (const ir::Value value : values) outer.push_back(Access::value(trace, value.id()));
  return outer;
}

ir::ElementType element_of(mesh::Type type) {
  using enum ir::ElementType;
  return std::array{kFloat32, kFloat16, kBFloat16, kInteger, kInt8}.at(static_cast<size_t>(type));
}

}  // namespace lockstep::sharding
