#include "ops/model/model_graph.h"

#include "ops/compiler/cost.h"

namespace lockstep {

std::size_t ModelGraph::outputs() const { return graph->type(graph->results[kScores]).width(); }

double ModelGraph::flops() const {
  double total = 0;
  for (const ir::Node& node : graph->nodes()) total += ir::work_of(*graph, node, 1).flops();
  return total;
}

}  // namespace lockstep
