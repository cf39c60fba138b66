#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/storage/files.h"
#include "job/init/column_changes.h"
#include "job/model_spec.h"
#include "store/shard.h"
#include "store/tables/placement.h"

namespace lockstep::init {

// What a job's model.init names: a run, one of its checkpoints, an export, a Hugging Face folder, or any
// safetensors file or index. Weights are matched to the job's by name, and those that it lacks start as they
// would without it.
class InitialWeights {
 public:
  class Source;

  // It reads all of the files once, for their digest.
  InitialWeights(storage::Files& files, const Job& job);
  ~InitialWeights();

  // Null for bare safetensors that Lockstep did not write.
  const std::optional<ModelSpec>& spec() const;

  // Takes out of each set the ids that have a row.
  void drop_known_ids(std::vector<std::unordered_set<std::uint64_t>>& sets) const;

  // Throws if a shape differs, or if nothing matches. Whatever else does not carry over adds a warning.
  WarmStart fit(const ModelSpec& model, const WeightLayout& layout, std::vector<std::string>& warnings) const;
  // In place of Shard::seed(). Throws unless these are still the weights that fit() saw.
  void load(Shard& shard, const tables::SlotSet& slots, const ModelSpec& model) const;

 private:
  ColumnChanges column_changes(const ModelSpec& model) const;

  const Job& job_;
  std::unique_ptr<const Source> source_;
};

}  // namespace lockstep::init
