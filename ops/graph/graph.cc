#include "ops/graph/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "ops/layers/catalogue.h"

namespace lockstep {
namespace {

const OpKind& find_op(const Layer& layer) {
  static const std::vector<OpKind> kinds = [] {
    std::vector<OpKind> all;
    for (const auto& family : {batch_ops(), dense_ops(), mixing_ops(), sequence_ops()})
      all.insert(all.end(), family.begin(), family.end());
    return all;
  }();
  std::vector<std::string> names;
  for (const OpKind& kind : kinds) {
    if (kind.name == layer.op) return kind;
    names.emplace_back(kind.name);
  }
  throw bad_input(layer.where, fmt::format("unknown op {}", quoted_text(layer.op)), suggest(layer.op, names));
}

class GraphBuilder {
 public:
  GraphBuilder(const Features& features, std::uint64_t seed) : features_(features), seed_(seed) {}

  // Returns the new node's number.
  std::size_t add(const Layer& layer, std::vector<float> start) {
    const OpKind& kind = find_op(layer);
    Node node{.name = layer.name};
    if (kind.reads_batch && !layer.inputs.empty())
      throw mistake(layer, layer.op + " reads the batch, and takes no input");
    if (!kind.reads_batch && layer.inputs.empty()) {
      node.inputs = {graph_.nodes.empty() ? node_named("numbers", layer) : graph_.nodes.size() - 1};
    }
    for (const std::string& input : layer.inputs) node.inputs.push_back(node_named(input, layer));
    if (std::ranges::find(names_, layer.name) != names_.end())
      throw mistake(layer, "an earlier layer has this name");

    std::vector<Shape> shapes;
    for (const std::size_t input : node.inputs) {
      shapes.push_back(graph_.nodes[input].op->shape());
      node.learns = node.learns || graph_.nodes[input].learns;
      ++readers_[input];
    }
    node.first_weight = graph_.weights.dense_size;
    const auto earlier_layer = [&](const std::string& name) -> Op& {
      return *graph_.nodes[earlier_node(name, layer)].op;
    };
    Declaration declaration({features_, seed_, graph_.weights, earlier_layer}, layer, std::move(shapes),
                            std::move(start));
    node.op = kind.make(declaration);
    declaration.refuse_unread_settings();
    const Shape shape = node.op->shape();
    for (const auto& [width, limit] :
         {std::pair(shape.dim, kMaxLayerWidth), {shape.width(), kMaxValueWidth}}) {
      if (width <= limit) continue;
      throw mistake(layer, fmt::format("its result is {} wide, and the limit is {}", with_commas(width),
                                       with_commas(limit)));
    }
    node.learns = node.learns || declaration.has_weights();
    graph_.nodes.push_back(std::move(node));
    names_.push_back(layer.name);
    origins_.push_back(layer.where);
    readers_.push_back(0);
    return graph_.nodes.size() - 1;
  }

  Graph finish(const Layer& last, const Head& head) {
    for (std::size_t i = 0; i + 1 < readers_.size(); ++i) {
      if (readers_[i] > 0) continue;
      throw bad_input(origins_[i], fmt::format("no later layer reads layer {}", quoted_text(names_[i])),
                      "name it as an input, or remove it");
    }
    if (const std::size_t needed = head.positions * head.start.size(); graph_.outputs() != needed) {
      throw mistake(
          last, fmt::format("the last layer is {} wide, but this task needs {}", graph_.outputs(), needed),
          fmt::format("end with op = \"linear\"{} and width = {}", head.positions > 1 ? ", each = true" : "",
                      head.start.size()));
    }
    if (!graph_.nodes.back().learns) throw mistake(last, "the model has no weights to learn");
    graph_.objective = head.objective;
    graph_.positions = head.positions;
    fuse();
    return std::move(graph_);
  }

 private:
  static Error mistake(const Layer& layer, const std::string& cause, std::string remedy = {}) {
    return bad_input(layer.where, fmt::format("layer {}: {}", quoted_text(layer.name), cause),
                     std::move(remedy));
  }

  std::size_t node_named(const std::string& name, const Layer& reader) {
    if (name == "numbers" && std::ranges::find(names_, name) == names_.end())
      return add({.name = name, .op = name, .where = reader.where}, {});
    return earlier_node(name, reader);
  }

  std::size_t earlier_node(const std::string& name, const Layer& reader) const {
    const auto found = std::ranges::find(names_, name);
    if (found != names_.end()) return static_cast<std::size_t>(found - names_.begin());
    std::vector<std::string> known = names_;
    known.emplace_back("numbers");
    throw mistake(reader, fmt::format("no earlier layer is named {}", quoted_text(name)),
                  suggest(name, known));
  }

  void fuse() {
    std::vector<Node> fused;
    std::vector<std::size_t> moved_to;
    for (Node& node : graph_.nodes) {
      const bool sole_reader = node.inputs.size() == 1 && readers_[node.inputs[0]] == 1;
      for (std::size_t& input : node.inputs) input = moved_to[input];
      if (sole_reader && fused[node.inputs[0]].op->absorb(*node.op)) {
        moved_to.push_back(node.inputs[0]);
      } else {
        moved_to.push_back(fused.size());
        fused.push_back(std::move(node));
      }
    }
    graph_.nodes = std::move(fused);
  }

  const Features& features_;
  std::uint64_t seed_;
  Graph graph_;
  std::vector<std::string> names_;
  std::vector<Origin> origins_;
  std::vector<std::size_t> readers_;
};

}  // namespace

double Graph::flops() const {
  double total = 0;
  for (const Node& node : nodes) total += node.op->flops();
  return total;
}

Graph build_graph(const std::vector<Layer>& layers, const Features& features, const Head& head,
                  std::uint64_t seed) {
  require(!layers.empty(), "a model has layers");
  if (layers.size() > kMaxLayers) {
    throw bad_input(layers[kMaxLayers].where,
                    fmt::format("a model may have at most {} layers", with_commas(kMaxLayers)));
  }
  GraphBuilder builder(features, seed);
  for (const Layer& layer : layers)
    builder.add(layer, &layer == &layers.back() ? head.start : std::vector<float>());
  return builder.finish(layers.back(), head);
}

}  // namespace lockstep
