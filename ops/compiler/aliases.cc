#include "ops/compiler/aliases.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

bool overwrites(const Traits& traits, size_t input) {
  return Operands{traits.overwrites}.has_input(input) || traits.in_place == input;
}

// Values that are one matrix under several names, such as a reshape and its input. The first is their owner.
struct Groups {
  Groups(const Graph& graph, bool all_packed)
      : owner(graph.value_count()), packed(graph.value_count(), all_packed) {
    std::iota(owner.begin(), owner.end(), 0);
    for (const Node& node : graph.nodes()) {
      const Traits traits = node.op->traits();
      if (traits.in_place) owner[node.outputs[0]] = owner[node.inputs[*traits.in_place]];
      if (traits.view) {
        const ValueType& from = graph.type(node.inputs[0]);
        const ValueType& to = graph.type(node.outputs[0]);
        if (from.width() == to.width() && from.level == to.level)
          owner[node.outputs[0]] = owner[node.inputs[0]];
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (traits.packed.has_input(i) && node.inputs[i] != kAbsent) packed[owner[node.inputs[i]]] = true;
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (traits.packed.has_output(i) && node.outputs[i] != kAbsent) packed[owner[node.outputs[i]]] = true;
      }
    }
  }

  std::vector<ValueId> owner;
  std::vector<bool> packed;  // By owner.
};

// Which columns of which value each one is, if every view shares its input's memory, and who reads them.
class Overlaps {
 public:
  explicit Overlaps(const Graph& graph)
      : graph_(graph), extents_(graph.value_count()), readers_(graph.value_count()) {
    const std::vector<std::vector<Use>> uses = uses_of(graph);
    for (ValueId id = 0; id < extents_.size(); ++id) {
      const Node& node = graph.producer(id);
      const std::optional<size_t> view = node.op->traits().view;
      const size_t first = view ? extents_[node.inputs[0]].first + *view : 0;
      extents_[id] = {view ? extents_[node.inputs[0]].root : id, first, first + graph.type(id).width()};
      for (const Use& use : uses[id]) readers_[extents_[id].root].emplace_back(id, use);
    }
  }

  ValueId root(ValueId id) const { return extents_[id].root; }

  // Nodes that run side by side have no order, so then any other reader is one too many.
  bool can_overwrite(const Use& use, bool side_by_side) const {
    const ValueId id = graph_.nodes()[use.node].inputs[use.input];
    const Extent& extent = extents_[id];
    if (graph_.type(extent.root).level == Level::kShared ||
        graph_.producer(extent.root).as<Input>() != nullptr)
      return false;
    return std::ranges::none_of(readers_[extent.root], [&](const auto& reader) {
      const auto& [value, other] = reader;
      if (extents_[value].end <= extent.first || extent.end <= extents_[value].first) return false;
      if (other.node == use.node) return other.input != use.input;
      if (other.node == Use::kResult) return true;
      // A view counts through its own readers. It may turn out to be a copy, though, so it must come first.
      if (graph_.nodes()[other.node].op->traits().view) return other.node > use.node;
      return side_by_side || other.node > use.node;
    });
  }

 private:
  struct Extent {
    ValueId root = 0;
    size_t first = 0;
    size_t end = 0;
  };

  const Graph& graph_;
  std::vector<Extent> extents_;
  std::vector<std::vector<std::pair<ValueId, Use>>> readers_;  // By root.
};

Graph with_inputs_protected(const Graph& graph, bool side_by_side) {
  const Overlaps overlaps(graph);
  return rewritten(graph, [&](Rewrite& each) {
    const Traits traits = each.node.op->traits();
    for (size_t i = 0; i < each.inputs.size(); ++i) {
      if (overwrites(traits, i) && !overlaps.can_overwrite({each.place, i}, side_by_side))
        each.inputs[i] = copy(each.inputs[i]);
    }
    return each.keep();
  });
}

Graph with_results_bindable(const Graph& graph, const PlanOptions& options) {
  const Groups groups(graph, options.packed);
  std::set<ValueId> bound;
  std::vector<std::vector<size_t>> to_copy(graph.nodes().size());  // The results that each node gives.
  for (size_t i = 0; i < options.bindings.size(); ++i) {
    const std::optional<Binding>& binding = options.bindings[i];
    if (!binding) continue;
    const ValueId owner = groups.owner[graph.results[i]];
    const Node& producer = graph.producer(owner);
    const bool fits = !groups.packed[owner] || binding->stride == graph.type(owner).width();
    if (!fits || producer.as<Input>() != nullptr || producer.op->traits().view || !bound.insert(owner).second)
      to_copy[graph.place_of(graph.results[i])].push_back(i);
  }
  std::vector<std::pair<size_t, ValueId>> copies;
  Graph bindable = rewritten(graph, [&](Rewrite& each) {
    const Values outputs = each.keep();
    for (const size_t result : to_copy[each.place]) {
      const auto output =
          std::ranges::find(each.node.outputs, graph.results[result]) - each.node.outputs.begin();
      copies.emplace_back(result, copy(outputs[output]).id());
    }
    return outputs;
  });
  for (const auto& [result, id] : copies) bindable.results[result] = id;
  return bindable;
}

// By owner: whether it must stay out of a concat's memory, and keep other values out of its own.
std::vector<bool> overwritten(const Graph& graph, const Groups& groups) {
  const Overlaps overlaps(graph);
  std::vector<bool> found(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const Traits traits = node.op->traits();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (overwrites(traits, i)) found[groups.owner[overlaps.root(node.inputs[i])]] = true;
    }
  }
  return found;
}

}  // namespace

Graph with_copies(const Graph& graph, const PlanOptions& options) {
  return with_results_bindable(with_inputs_protected(graph, options.side_by_side), options);
}

Aliases find_aliases(const Graph& graph, const PlanOptions& options) {
  const Groups groups(graph, options.packed);
  const std::vector<bool> is_overwritten = overwritten(graph, groups);
  Aliases aliases{std::vector<Alias>(graph.value_count()), groups.packed,
                  std::vector<bool>(graph.nodes().size())};
  // By owner: whether its place is settled, so that no concat may claim it.
  std::vector<bool> settled = is_overwritten;
  for (size_t i = 0; i < options.bindings.size(); ++i) {
    if (options.bindings[i]) settled[groups.owner[graph.results[i]]] = true;
  }
  for (ValueId id = 0; id < graph.value_count(); ++id) {
    const Node& node = graph.producer(id);
    const std::optional<size_t> view = node.op->traits().view;
    if (groups.owner[id] != id) {
      aliases.of_value[id] = {groups.owner[id]};
    } else if (view && !groups.packed[id]) {
      aliases.of_value[id] = {node.inputs[0], *view};
    }
    const bool is_given = node.as<Input>() != nullptr;
    aliases.elided[graph.place_of(id)] = is_given || (view && aliases.of_value[id].host != kAbsent);
    if (is_given || view || groups.packed[id]) settled[id] = true;
  }
  // Of several concats that read a value, the first has it written in place.
  for (const Node& node : graph.nodes()) {
    if (!node.op->traits().joins || is_overwritten[node.outputs[0]]) continue;
    size_t column = 0;
    for (const ValueId input : node.inputs) {
      const ValueId owner = groups.owner[input];
      if (!settled[owner]) aliases.of_value[owner] = {node.outputs[0], column};
      settled[owner] = true;
      column += graph.type(input).width();
    }
  }
  return aliases;
}

}  // namespace lockstep::ir
