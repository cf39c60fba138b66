#include "job/causality.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/numeric/arithmetic.h"
#include "base/text.h"

namespace lockstep {
namespace {

// For each vector of a value, the last position of the text that it depends on.
using Reach = std::vector<std::size_t>;

// The same elements, cut into another number of vectors.
Reach regrouped(std::span<const std::size_t> reach, std::size_t vectors) {
  Reach result(vectors);
  for (std::size_t i = 0; i < vectors; ++i) {
    const std::size_t first = i * reach.size() / vectors;
    result[i] = std::ranges::max(reach.subspan(first, ceil_div((i + 1) * reach.size(), vectors) - first));
  }
  return result;
}

template <class Setting>
Setting setting_of(const Layer& layer, const std::string& key) {
  const auto found = layer.settings.find(key);
  return found == layer.settings.end() ? Setting() : std::get<Setting>(found->second);
}

// But for the three ops named here, a result's vector reads only the part of each input that lies beside it.
Reach reach_of(const Layer& layer, const Node& node, const Graph& graph, const std::vector<Reach>& earlier) {
  const Shape shape = node.op->shape();
  Reach reach(shape.vectors);
  if (node.inputs.empty()) {
    std::iota(reach.begin(), reach.end(), 0);
  } else if (layer.op == "concat") {
    Reach all;
    for (const std::size_t input : node.inputs)
      all.insert(all.end(), earlier[input].begin(), earlier[input].end());
    reach = regrouped(all, shape.vectors);
  } else if (layer.op == "slice") {
    const auto from = static_cast<std::size_t>(setting_of<std::int64_t>(layer, "from"));
    const std::size_t dim = graph.nodes[node.inputs[0]].op->shape().dim;
    const std::size_t count = ceil_div(from + shape.width(), dim) - from / dim;
    reach = regrouped(std::span(earlier[node.inputs[0]]).subspan(from / dim, count), shape.vectors);
  } else if (layer.op == "attention") {
    const Reach& input = earlier[node.inputs[0]];
    std::partial_sum(input.begin(), input.end(), reach.begin(), std::ranges::max);
    if (!setting_of<bool>(layer, "causal")) std::ranges::fill(reach, reach.back());
  } else {
    for (const std::size_t input : node.inputs)
      std::ranges::transform(reach, regrouped(earlier[input], shape.vectors), reach.begin(),
                             std::ranges::max);
  }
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
  const std::shared_ptr<const Graph> graph = model.graph(0);
  const Layer numbers{.op = "numbers"};  // The one node that needs no layer.
  std::vector<Reach> reaches;
  const Layer* first_to_see_ahead = nullptr;
  for (const Node& node : graph->nodes) {
    const auto named = std::ranges::find(model.layers, node.name, &Layer::name);
    const Layer& layer = named == model.layers.end() ? numbers : *named;
    reaches.push_back(reach_of(layer, node, *graph, reaches));
    if (first_to_see_ahead == nullptr && sees_ahead(reaches.back(), graph->positions))
      first_to_see_ahead = &layer;
  }
  if (first_to_see_ahead == nullptr || !sees_ahead(reaches.back(), graph->positions)) return;
  const Layer& layer = *first_to_see_ahead;
  throw bad_input(
      layer.where,
      fmt::format("layer {}: it shows a position the bytes after it, so the model would read its own labels",
                  quoted_text(layer.name)),
      causal_remedy(layer));
}

}  // namespace lockstep
