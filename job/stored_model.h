#pragma once

#include <memory>
#include <optional>
#include <string>

#include "job/model_spec.h"
#include "store/model_file/model_file.h"

namespace lockstep {

// Stored weights, with the model that their description tells of.
struct StoredModel : model_file::StoredWeights {
  ModelSpec spec;
  std::shared_ptr<const ModelGraph> graph;
};

// Gives the schema the decimal comma, if the folder of its model has that note.
void read_decimal_note(storage::Files& files, const std::string& folder, Schema& schema);

// `path` is a model file's, or an index's.
StoredModel read_model_file(storage::Files& files, const std::string& path);
// Throws unless the shards match their checksums.
StoredModel model_of(storage::Files& files, const checkpoint::Checkpoint& checkpoint);
// Null for files that Lockstep did not write.
std::optional<ModelSpec> spec_of(const model_file::WeightFiles& stored);

}  // namespace lockstep
