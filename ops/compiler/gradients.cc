#include "ops/compiler/gradients.h"

#include <algorithm>
#include <map>

#include "ops/graph/op.h"
#include "ops/primitives/primitives.h"

namespace lockstep::ir {
namespace {

class BackwardPass {
 public:
  BackwardPass(Graph& graph, const std::vector<ValueId>& wanted)
      : graph_(graph),
        reaches_(reaching(graph, wanted)),
        saved_(graph.value_count()),
        gradients_(graph.value_count()) {
    for (ValueId id = 0; id < saved_.size(); ++id) saved_[id] = {graph, id};
  }

  Value gradient_of(ValueId id) const { return gradients_[id]; }

  void add(ValueId id, Value gradient) {
    gradients_[id] = gradients_[id] ? gradients_[id] + gradient : gradient;
  }

  void run(size_t nodes) {
    std::multimap<size_t, size_t> begins;  // Of the blocks, by their ends, the outer first.
    for (const Block& block : graph_.blocks) begins.emplace(block.end, block.begin);
    std::vector<std::pair<size_t, size_t>>
        open;  // A block's beginning, and the number of its backward block.
    for (size_t place = nodes; place-- > 0;) {
      for (auto [block, last] = begins.equal_range(place + 1); block != last; ++block) {
        if (!has_gradients(block->second, place + 1)) continue;
        open.emplace_back(block->second, graph_.blocks.size());
        graph_.blocks.push_back({graph_.nodes().size()});
        recompute(block->second, place + 1);
      }
      if (has_gradients(place, place + 1)) derive(graph_.nodes()[place]);
      for (; !open.empty() && open.back().first == place; open.pop_back())
        graph_.blocks[open.back().second].end = graph_.nodes().size();
    }
  }

 private:
  static Values picked(const Values& all, const std::vector<ValueId>& ids) {
    Values some(ids.size());
    std::ranges::transform(ids, some.begin(), [&](ValueId id) { return id == kAbsent ? Value() : all[id]; });
    return some;
  }

  bool has_gradients(size_t begin, size_t end) const {
    for (size_t place = begin; place < end; ++place) {
      for (const ValueId output : graph_.nodes()[place].outputs) {
        if (output != kAbsent && gradients_[output]) return true;
      }
    }
    return false;
  }

  // All of the block, but for what the lanes share: what no gradient reads is dead code.
  void recompute(size_t begin, size_t end) {
    for (size_t place = begin; place < end; ++place) {
      const Node& node = graph_.nodes()[place];
      if (level_of(graph_, node) == Level::kShared) continue;
      graph_.label = {node.label.layer, true, node.label.twin};
      const Values outputs = graph_.add_copy(graph_, node, picked(saved_, node.inputs));
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i]) saved_[node.outputs[i]] = outputs[i];
      }
    }
  }

  void derive(const Node& node) {
    Derivation derivation{picked(saved_, node.inputs), picked(saved_, node.outputs),
                          picked(gradients_, node.outputs)};
    for (const ValueId input : node.inputs) derivation.wanted.push_back(input != kAbsent && reaches_[input]);
    if (std::ranges::count(derivation.wanted, true) == 0 || !node.op->traits().differentiable) return;
    graph_.label = {node.label.layer, true};
    const Values gradients = node.op->gradients(derivation);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (derivation.wanted[i] && gradients[i]) add(node.inputs[i], gradients[i]);
    }
  }

  Graph& graph_;
  std::vector<bool> reaches_;
  Values saved_;  // What the backward pass reads for a value: itself, or its latest copy.
  Values gradients_;
};

}  // namespace

std::vector<bool> reaching(const Graph& graph, const std::vector<ValueId>& wanted) {
  std::vector<bool> reaches(graph.value_count());
  for (const ValueId id : wanted) reaches[id] = true;
  for (const Node& node : graph.nodes()) {
    const bool passes_on =
        node.op->traits().differentiable &&
        std::ranges::any_of(node.inputs, [&](ValueId id) { return id != kAbsent && reaches[id]; });
    for (const ValueId output : node.outputs) {
      if (passes_on && output != kAbsent && graph.type(output).element != ElementType::kInteger)
        reaches[output] = true;
    }
  }
  return reaches;
}

Values differentiate(Graph& graph, const Values& results, const Values& result_gradients,
                     const Values& wanted) {
  std::vector<ValueId> ids(wanted.size());
  std::ranges::transform(wanted, ids.begin(), &Value::id);
  const size_t nodes = graph.nodes().size();
  const Label label = graph.label;
  BackwardPass pass(graph, ids);
  for (size_t i = 0; i < results.size(); ++i) pass.add(results[i].id(), result_gradients[i]);
  pass.run(nodes);
  graph.label = label;
  Values gradients(ids.size());
  std::ranges::transform(ids, gradients.begin(), [&](ValueId id) { return pass.gradient_of(id); });
  return gradients;
}

}  // namespace lockstep::ir
