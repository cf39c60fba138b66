#include "job/causality.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/fused/ops.h"

namespace lockstep {
namespace {

// For each of some equal parts of a value, the last position of the text that it depends on.
using Reach = std::vector<std::size_t>;

// The same elements, cut into another number of parts.
Reach regrouped(std::span<const std::size_t> reach, std::size_t parts) {
  Reach result(parts);
  for (std::size_t i = 0; i < parts; ++i) {
    const std::size_t first = i * reach.size() / parts;
    result[i] = std::ranges::max(reach.subspan(first, ceil_div((i + 1) * reach.size(), parts) - first));
  }
  return result;
}

// Of columns [first, first + width) of a value that is `whole` wide.
Reach part_of(const Reach& reach, std::size_t whole, std::size_t first, std::size_t width) {
  const std::size_t size = whole / reach.size();
  const Reach covered(&reach[first / size], reach.data() + ceil_div(first + width, size));
  return first % size == 0 && width % size == 0 ? covered : regrouped(covered, 1);
}

Reach joined(const ir::Graph& graph, const ir::Node& node, const std::vector<Reach>& earlier) {
  std::size_t size = 0;
  for (const ir::ValueId input : node.inputs)
    size = std::gcd(size, graph.type(input).width() / earlier[input].size());
  Reach all;
  for (const ir::ValueId input : node.inputs)
    std::ranges::copy(regrouped(earlier[input], graph.type(input).width() / size), std::back_inserter(all));
  return all;
}

Reach reach_of(const ir::Graph& graph, const ir::Node& node, const std::vector<Reach>& earlier) {
  const ir::ValueType& type = graph.type(node.outputs[0]);
  const ir::Traits traits = node.op->traits();
  std::vector<ir::ValueId> inputs = node.inputs;
  std::erase_if(inputs, [&](ir::ValueId id) {
    return id == ir::kAbsent || graph.type(id).level == ir::Level::kShared;
  });
  if (type.level == ir::Level::kShared || (inputs.empty() && traits.view)) return {0};
  if (inputs.empty()) {  // It reads the text, and has a vector for each position.
    Reach reach(type.shape.size() > 1 ? type.shape[0] : 1);
    std::iota(reach.begin(), reach.end(), 0);
    return reach;
  }
  if (traits.view)
    return part_of(earlier[inputs[0]], graph.type(inputs[0]).width(), *traits.view, type.width());
  if (traits.joins) return joined(graph, node, earlier);
  if (const auto* attention = node.as<ir::Attention>(); attention != nullptr && attention->shape.causal) {
    Reach reach = regrouped(earlier[inputs[0]], attention->shape.positions);
    std::partial_sum(reach.begin(), reach.end(), reach.begin(), std::ranges::max);
    return reach;
  }
  std::size_t parts = 1;
  for (const ir::ValueId input : inputs) parts = std::lcm(parts, earlier[input].size());
  Reach reach(traits.parts == ir::Traits::kEachElement ? parts : std::gcd(parts, traits.parts));
  for (const ir::ValueId input : inputs)
    std::ranges::transform(reach, regrouped(earlier[input], reach.size()), reach.begin(), std::ranges::max);
  return reach;
}

bool sees_ahead(const Reach& reach, std::size_t positions) {
  const Reach by_position = regrouped(reach, positions);
  for (std::size_t position = 0; position < positions; ++position) {
    if (by_position[position] > position) return true;
  }
  return false;
}

const char* causal_remedy(const Layer& layer) {
  if (layer.op == "attention") return "set causal = true";
  if (layer.op == "linear") return "set each = true";
  return "mix positions with attention, and join values with add";
}

}  // namespace

void make_causal(ModelSpec& model) {
  for (Layer& layer : model.layers) {
    if (layer.op == "attention") layer.settings.try_emplace("causal", true);
  }
  const std::shared_ptr<const ModelGraph> built = model.graph(0);
  const ir::Graph& graph = *built->graph;
  const ir::ValueId scores = graph.results[ModelGraph::kScores];
  std::vector<Reach> reaches(graph.value_count());
  for (std::size_t place = 0; place <= graph.place_of(scores); ++place) {
    const ir::Node& node = graph.nodes()[place];
    reaches[node.outputs[0]] = reach_of(graph, node, reaches);
  }
  const auto leaks = [&](ir::ValueId id) {
    return id != ir::kAbsent && sees_ahead(reaches[id], built->positions);
  };
  if (!leaks(scores)) return;
  // Back to a node that sees ahead, though none of its inputs does.
  const ir::Node* first = &graph.producer(scores);
  while (std::ranges::any_of(first->inputs, leaks))
    first = &graph.producer(*std::ranges::find_if(first->inputs, leaks));
  const Layer& layer = *std::ranges::find(model.layers, built->layers[first->label.layer].name, &Layer::name);
  throw bad_input(
      layer.where,
      fmt::format("layer {}: it shows a position the {} after it, so the model would read its own labels",
                  quoted_text(layer.name), model.schema.is_of_tokens() ? "tokens" : "bytes"),
      causal_remedy(layer));
}

}  // namespace lockstep
