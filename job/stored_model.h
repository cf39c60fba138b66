#pragma once

#include <memory>
#include <optional>
#include <string>

#include "job/model_spec.h"
#include "store/model_file/model_file.h"

namespace lockstep {

// Stored weights, with the model that their description tells of.
struct StoredModel : StoredWeights {
  ModelSpec spec;
  std::shared_ptr<const ModelGraph> graph;
};

// `path` is a model file's, or an index's.
StoredModel read_model_file(Files& files, const std::string& path);
// Throws unless the shards match their checksums.
StoredModel model_of(Files& files, const Checkpoint& checkpoint);
// Null for files that Lockstep did not write.
std::optional<ModelSpec> spec_of(const WeightFiles& stored);

}  // namespace lockstep
