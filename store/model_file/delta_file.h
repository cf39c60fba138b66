#pragma once

#include <string>

#include "store/model_file/model_file.h"

// What has changed from one model to another. Weights are matched by name, so the two may differ in anything.
namespace lockstep::model_file {

inline constexpr const char* kDeltaFile = "delta.safetensors";

struct DeltaCounts {
  std::uint64_t changed_rows = 0;  // New ones included.
  std::uint64_t removed_rows = 0;
  std::uint64_t changed_parameters = 0;
};

// It holds the ids of the rows that have changed, and no more of either model.
DeltaCounts write_delta_file(storage::Files& files, const StoredWeights& parent, const StoredWeights& model,
                             const std::string& path);

// Of the model that a delta leads to.
const std::string& description_in_delta(const WeightFiles& delta);
// That model, whose layout is `layout`. It shares what has not changed with the parent.
StoredWeights apply_delta(storage::Files& files, const StoredWeights& parent, const WeightFiles& delta,
                          const WeightLayout& layout);

}  // namespace lockstep::model_file
