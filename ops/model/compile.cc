#include "ops/model/compile.h"

#include <algorithm>

#include "ops/compiler/cost.h"
#include "ops/compiler/gradients.h"
#include "ops/compiler/passes.h"
#include "ops/fused/fused.h"
#include "ops/graph/rewrite.h"
#include "ops/primitives/ops.h"

namespace lockstep {
namespace {

// Whether two matrix multiplications lie at one depth, as in a model with towers. Other graphs have too
// little to gain from running side by side.
bool has_branches(const ir::Graph& graph) {
  constexpr double kLeastFlops = 4096;  // For a sample.
  std::vector<std::size_t> depths(graph.nodes().size());
  std::vector<std::size_t> products(depths.size() + 1);  // By depth.
  for (std::size_t place = 0; place < depths.size(); ++place) {
    const ir::Node& node = graph.nodes()[place];
    for (const ir::ValueId input : node.inputs) {
      if (input == ir::kAbsent || graph.type(input).level == ir::Level::kShared) continue;
      depths[place] =
          std::max(depths[place], depths[graph.place_of(input)] + (node.op->traits().view ? 0 : 1));
    }
    if (ir::work_of(graph, node, 1).flops() >= kLeastFlops && ++products[depths[place]] == 2) return true;
  }
  return false;
}

// For a weight that is frozen, or that the loss does not depend on. A table's lookup writes the zeros into
// the feed.
ir::Value zero_gradient(ir::Graph& graph, ir::Value weight) {
  if (weight.width() > 0)
    return ir::fill(graph, {weight.shape(), ir::ElementType::kFloat32, ir::Level::kLane}, 0);
  const ir::Value rows(graph, graph.nodes()[ir::uses_of(graph)[weight.id()][0].node].outputs[0]);
  return ir::differentiate(graph, {rows}, {ir::fill(graph, rows.type(), 0)}, {weight})[0];
}

// Returns where each result goes.
std::vector<std::optional<ir::Binding>> add_gradients(ir::Graph& graph, const ModelGraph& model) {
  const WeightLayout& layout = model.weights;
  const ir::Values weights = graph.values(ir::inputs_of(graph));
  std::vector<std::optional<ir::Binding>> bindings(1 + weights.size());
  ir::Values learnt;
  std::vector<std::size_t> places;  // Of those among the weights.
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].width() > 0) {
      const std::size_t number = layout.parameter_at(graph.producer(weights[i].id()).as<ir::Input>()->offset);
      const Parameter& parameter = layout.parameters[number];
      bindings[1 + i] = model.streams ? ir::Binding{gradient_buffer(number), 0, parameter.padded_size()}
                                      : ir::Binding{kGradientsBuffer, parameter.offset, layout.dense_size};
      if (parameter.is_frozen) continue;
    }
    learnt.push_back(weights[i]);
    places.push_back(i);
  }
  const ir::Value loss(graph, graph.results[0]);
  ir::Values gradients(weights.size());
  const ir::Values found = ir::differentiate(graph, {loss}, {ir::loss_gradient(graph)}, learnt);
  for (std::size_t i = 0; i < found.size(); ++i) gradients[places[i]] = found[i];
  graph.results[0] = ir::without_padding(loss).id();
  bindings[0] = {kLossesBuffer, 0, 1};
  for (std::size_t i = 0; i < weights.size(); ++i)
    graph.results.push_back((gradients[i] ? gradients[i] : zero_gradient(graph, weights[i])).id());
  return bindings;
}

}  // namespace

Target Target::on(Kernels& kernels, Purpose purpose, std::size_t lane_rows, Precision wanted) {
  const Precision precision = kernels.precision_for(wanted);
  return {purpose,
          lane_rows,
          precision,
          precision == Precision::kBf16 && kernels.keeps_narrow(),
          kernels.adds_residuals(),
          kernels.has_one_stream(),
          [&kernels](const kernel::LinearShape& shape) { return kernels.packed_bytes(shape); }};
}

ir::Plan compile(const ModelGraph& model, const Target& target) {
  const bool training = target.purpose == Purpose::kTraining;
  ir::Graph graph = *model.graph;
  const std::vector<ir::ValueId> results = std::exchange(graph.results, {graph.results[ModelGraph::kLoss]});
  if (training && model.recomputes)
    graph = ir::with_recomputation(std::move(graph), results[ModelGraph::kScores]);
  if (target.purpose == Purpose::kPrediction)
    graph.results.assign(results.begin() + ModelGraph::kScores, results.end());
  if (target.purpose == Purpose::kMeasuring) graph.results = {model.token_loss.value_or(graph.results[0])};
  if (!training) graph = ir::pruned(graph);
  graph = ir::pack_weights(ir::fuse_epilogues(graph), {target.lane_rows, training, target.precision,
                                                       target.packed_bytes, model.streams});
  graph = ir::fuse_heads(graph, training);

  // A prediction's batches keep the threads busy by themselves.
  ir::PlanOptions options{
      .lane_rows = target.lane_rows,
      .longest = model.longest,
      .side_by_side = training && !target.has_one_stream && !model.streams && has_branches(graph),
      .one_stage = model.streams};
  if (training) options.bindings = add_gradients(graph, model);
  graph = ir::fuse_sums(ir::pruned(ir::lower(graph)), target.adds_residuals);
  if (model.streams) {
    graph = ir::with_streamed_weights(
        graph, [&](std::size_t offset) { return weight_buffer(model.weights.parameter_at(offset)); });
  }
  if (target.stores_bf16) graph = ir::store_in_bf16(graph);
  return ir::make_plan(graph, options);
}

}  // namespace lockstep
