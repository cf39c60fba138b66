#pragma once

#include <vector>

#include "job/job.h"
#include "ops/model/model_graph.h"

// How a job bounds the memory of its dense weights. All its members must agree on this, and none of it
// changes a bit.
namespace lockstep {

// Whether a copy of all its dense weights would be worth saving.
bool is_large(const WeightLayout& layout, bool on_gpu = false);

// Whether its workers fetch a leg's weights at a time, in place of all at once.
bool streams_weights(const Job& job, const WeightLayout& layout, bool on_gpu);
inline bool streams_weights(const Job& job, const WeightLayout& layout) {
  return streams_weights(job, layout, job.cluster.device == DeviceChoice::kCuda);
}

// The model as the job trains it: with its optimizer groups, its recomputation and its streaming.
ModelGraph as_trained(const Job& job, ModelGraph graph, bool on_gpu);

// Where the strips of its gradient must be cut, so that each parameter's can go as soon as it is finished.
std::vector<std::size_t> strip_cuts(const Job& job, const WeightLayout& layout);

// How many lanes of a model that streams go through the legs together on one device. It is a power of two.
std::size_t lanes_in_a_round(const Job& job, const ModelGraph& graph, std::size_t workers, bool on_gpu);

}  // namespace lockstep
