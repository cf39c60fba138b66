#include "job/streaming.h"

#include <algorithm>
#include <bit>

#include "job/optimizer_groups.h"
#include "ops/model/compile.h"

namespace lockstep {

// A GPU waits long for weights that come through the host, so it keeps all of them while it easily can.
bool is_large(const WeightLayout& layout, bool on_gpu) {
  return layout.dense_size > std::size_t{1} << (on_gpu ? 30U : 24U);
}

bool streams_weights(const Job& job, const WeightLayout& layout, bool on_gpu) {
  const Staleness staleness = job.train.staleness;
  return job.cluster.stream_weights.value_or(staleness.steps == 0 && !staleness.async &&
                                             is_large(layout, on_gpu));
}

ModelGraph as_trained(const Job& job, ModelGraph graph, bool on_gpu) {
  assign_groups(job, graph.weights);
  graph.recomputes = job.train.recompute;
  graph.streams = streams_weights(job, graph.weights, on_gpu);
  return graph;
}

std::vector<std::size_t> strip_cuts(const Job& job, const WeightLayout& layout) {
  std::vector<std::size_t> cuts(streams_weights(job, layout) ? layout.parameters.size() : 0);
  for (std::size_t i = 0; i < cuts.size(); ++i) cuts[i] = layout.parameters[i].offset;
  return cuts;
}

// Twice the lanes in a round spare each owner a partial sum of its share. So they pay for themselves until
// they take twice that share.
std::size_t lanes_in_a_round(const Job& job, const ModelGraph& graph, std::size_t workers, bool on_gpu) {
  const std::size_t room =
      std::max(2 * graph.weights.dense_size / workers, std::size_t{1} << (on_gpu ? 29U : 24U));
  const ir::Plan plan = compile(
      graph, {.lane_rows = ceil_div(job.train.batch, job.train.lanes), .precision = job.train.precision});
  return std::clamp<std::size_t>(std::bit_floor(room / lane_floats(plan, graph)), 1, job.train.lanes);
}

}  // namespace lockstep
