#include <map>

#include "ops/compiler/passes.h"
#include "ops/compiler/twin_choices.h"
#include "ops/fused/ops.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

// Rewrites a graph in which some nodes take over the work of later ones.
class Fusion {
 public:
  explicit Fusion(const Graph& graph) : graph_(graph), uses_(uses_of(graph)) {}

  Graph run(const std::function<Values(Rewrite&)>& rule) {
    return rewritten(graph_, [&](Rewrite& each) {
      const auto found = absorbed_.find(&each.node);
      return found == absorbed_.end() ? rule(each) : Values{found->second};
    });
  }

  // The nodes that read a node's first output, or none if it is a result.
  std::vector<const Node*> readers(const Node& node) const {
    std::vector<const Node*> nodes;
    if (node.outputs[0] == kAbsent) return nodes;
    for (const Use& use : uses_[node.outputs[0]]) {
      if (use.node == Use::kResult) return {};
      nodes.push_back(&graph_.nodes()[use.node]);
    }
    return nodes;
  }

  const Node* sole_reader(const Node& node) const {
    const std::vector<const Node*> nodes = readers(node);
    return nodes.size() == 1 ? nodes[0] : nullptr;
  }

  void replace(const Node* node, Value value) { absorbed_[node] = value; }

  TwinChoices twins;

 private:
  const Graph& graph_;
  std::vector<std::vector<Use>> uses_;
  std::map<const Node*, Value> absorbed_;
};

// A kernel draws its noise vector by vector, eight elements at a time.
bool absorb(DroppingOp& op, const Node& next, size_t dim) {
  const auto* dropout = next.as<Dropout>();
  if (dropout == nullptr || op.drops() || (op.vectors > 1 && dim % 8 != 0)) return false;
  op.noise = dropout->noise;
  op.noise.rows_per_place = static_cast<std::uint32_t>(op.vectors);
  return true;
}

bool absorb(Linear& linear, const Node& next, size_t dim) {
  const auto* map = next.as<Map>();
  if (map == nullptr) return absorb(static_cast<DroppingOp&>(linear), next, dim);
  if (linear.activation != Function::kIdentity || linear.drops() ||
      (map->function != Function::kRelu && !is_gelu(map->function)))
    return false;
  linear.activation = map->function;
  return true;
}

template <class Kind>
Values with_epilogue(Fusion& fusion, const Rewrite& each, Kind op) {
  const size_t dim = each.from.type(each.node.outputs[0]).shape.back();
  std::vector<const Node*> absorbed;
  for (const Node* next = fusion.sole_reader(each.node); next != nullptr && absorb(op, *next, dim);
       next = fusion.sole_reader(*next))
    absorbed.push_back(next);
  Node fused = each.node;
  fused.op = std::make_shared<Kind>(op);
  const Values outputs = each.to.add_copy(each.from, fused, each.inputs);
  for (const Node* node : absorbed) fusion.replace(node, outputs[0]);
  return outputs;
}

// A node that adds a node's first output to a value that is there before it.
struct Sum {
  const Node* node = nullptr;
  Value other;
};

Sum sum_among(const Rewrite& each, const std::vector<const Node*>& readers) {
  for (const Node* reader : readers) {
    const auto* combine = reader->as<Combine>();
    if (combine == nullptr || combine->op != Operator::kAdd || reader->inputs.size() != 2) continue;
    const ValueId other = reader->inputs[reader->inputs[0] == each.node.outputs[0] ? 1 : 0];
    if (each.from.place_of(other) < each.place) return {reader, each.value(other)};
  }
  return {};
}

// With `keeps_result`, the kernel still writes its own result, so that may have other readers.
template <class Kind>
Values with_residual(Fusion& fusion, Rewrite& each, Kind op, bool keeps_result) {
  const std::vector<const Node*> readers = fusion.readers(each.node);
  const Sum sum = sum_among(each, readers);
  const bool can = sum.node != nullptr && (readers.size() == 1 || keeps_result);
  if (!fusion.twins.choose(each.node, can) || !can) return each.keep();
  op.adds_residual = true;
  Node fused = each.node;
  fused.op = std::make_shared<Kind>(op);
  fused.outputs[Kind::kSum] = sum.node->outputs[0];
  each.inputs[Kind::kOther] = sum.other;
  Values outputs = each.to.add_copy(each.from, fused, each.inputs);
  fusion.replace(sum.node, outputs[Kind::kSum]);
  return outputs;
}

template <class Kind>
Values accumulating(Fusion& fusion, Rewrite& each, Kind op) {
  const std::vector<const Node*> readers = fusion.readers(each.node);
  const Sum sum = sum_among(each, readers);
  op.accumulates = sum.node != nullptr && readers.size() == 1;
  Node fused = each.node;
  fused.op = std::make_shared<Kind>(op);
  if (op.accumulates) each.inputs[Kind::kOther] = sum.other;
  Values outputs = each.to.add_copy(each.from, fused, each.inputs);
  if (op.accumulates) fusion.replace(sum.node, outputs[0]);
  return outputs;
}

// A residual's gradient has other readers, for whom it would else be copied.
template <class Kind>
Kind sparing_dy(Kind op) {
  op.spares_dy = true;
  return op;
}

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  Fusion fusion(graph);
  return fusion.run([&](Rewrite& each) {
    if (const auto* linear = each.node.as<Linear>()) return with_epilogue(fusion, each, *linear);
    if (const auto* norm = each.node.as<LayerNorm>()) return with_epilogue(fusion, each, *norm);
    if (const auto* tokens = each.node.as<Tokens>()) return with_epilogue(fusion, each, *tokens);
    return each.keep();
  });
}

Graph fuse_heads(const Graph& graph, bool training) {
  // With fewer, all the scores take no more room than a hidden layer does.
  constexpr size_t kFewestClasses = 1024;
  return rewritten(graph, [&](Rewrite& each) {
    if (each.node.as<CrossEntropy>() == nullptr) return each.keep();
    const Value scores = each.inputs[CrossEntropy::kScores];
    const Node& source = each.to.producer(scores.id());
    const auto* head = source.as<Linear>();
    if (head == nullptr || head->shape.outputs < kFewestClasses || source.inputs[Linear::kBias] != kAbsent ||
        head->activation != Function::kIdentity || head->drops())
      return each.keep();
    each.to.label = source.label;
    return Values{head_cross_entropy(*head, each.to.values(source.inputs), each.inputs[CrossEntropy::kLabels],
                                     each.inputs[CrossEntropy::kWeights], training)};
  });
}

Graph fuse_sums(const Graph& graph, bool residuals) {
  Fusion fusion(graph);
  return fusion.run([&](Rewrite& each) {
    const Node& node = each.node;
    if (const auto* tokens = node.as<TokensBackward>()) return accumulating(fusion, each, *tokens);
    if (!residuals) return each.keep();
    if (const auto* norm = node.as<LayerNormBackward>()) return accumulating(fusion, each, sparing_dy(*norm));
    // Only cuBLASLt adds to a result, and only its products read a copy of dy. It does not multiply in fp32.
    if (const auto* linear = node.as<LinearBackward>();
        linear != nullptr && linear->forward.shape.precision != Precision::kFp32)
      return accumulating(fusion, each, sparing_dy(*linear));
    if (const auto* norm = node.as<LayerNorm>()) return with_residual(fusion, each, *norm, false);
    if (const auto* linear = node.as<Linear>())
      return with_residual(fusion, each, *linear, linear->activation == Function::kRelu);
    return each.keep();
  });
}

}  // namespace lockstep::ir
