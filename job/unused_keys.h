#pragma once

#include "data/dataset.h"
#include "job/model_spec.h"

namespace lockstep {

// Warns of each key of a completed job that has no effect on this data and model. `given` is its [data]
// before anything was inferred. Those that other keys alone make idle are found as the job is read; see
// keys.h.
void warn_of_unused_keys(Job& job, const DataSpec& given, const Dataset& dataset, const ModelGraph& graph);

}  // namespace lockstep
