#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/graph/weights.h"
#include "store/checkpoint/shard_file.h"
#include "store/model_file/stored_table.h"

namespace lockstep::model_file {

class WeightFiles;

inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr unsigned kModelVersion = 2;
inline constexpr unsigned kPackedModelVersion = 3;  // Of a model whose rows are not f32.
// A model with more bytes of tensors is split.
inline constexpr std::uint64_t kLargestModelFile = 5'000'000'000;

// A model's weights. Those that were read from Lockstep's files stay mapped there.
struct StoredWeights {
  struct DenseRun {
    std::size_t first = 0;  // In the flat vector.
    Array<float> values;
  };

  std::string description;  // Of the model that they are for. It is stored with them, and not read here.
  WeightLayout layout;
  std::vector<DenseRun> dense_runs;  // In order.
  std::vector<StoredTable> tables;
  bool is_mapped = false;            // Whether the dense runs are. Paging out any other memory would wipe it.
  RowType row_type = RowType::kF32;  // As they were read, and as they will be written.

  // A copy of the flat vector.
  Array<float> dense() const;
};

// One parameter among some runs. It is a copy only if it lies in several.
Array<float> values_of(const Parameter& parameter, std::span<const StoredWeights::DenseRun> runs);

// Of the weights alone, as they would be read back, however they are stored now.
Hash128 digest_of_weights(const StoredWeights& model);

// The path of a folder's model file or of its index, if it has one.
std::optional<std::string> find_model(storage::Files& files, const std::string& folder);

// Whether it has weights, and they are in Lockstep's own format.
bool holds_own_model(storage::Files& files, const std::string& folder);

// Throws unless the files are all of one model that Lockstep wrote.
const std::string& description_of(const WeightFiles& stored);
StoredWeights weights_of(storage::Files& files, const WeightFiles& stored, const WeightLayout& layout);
// These two throw unless the shards match their checksums.
StoredWeights weights_of(storage::Files& files, const checkpoint::Checkpoint& checkpoint,
                         const WeightLayout& layout);
std::vector<checkpoint::ShardFile> open_checked_shards(storage::Files& files,
                                                       const checkpoint::Checkpoint& checkpoint,
                                                       const WeightLayout& layout);

// Writes a model in flat memory, as `path` or as numbered files and an index. Once it is whole, it takes the
// place and the access of any model that was there; if none was, it gets `access`. The bytes do not depend on
// how it was stored. With no description, it is written as Hugging Face's. Returns the path to read.
std::string write_model_file(storage::Files& files, const StoredWeights& model, const std::string& path,
                             std::uint64_t largest = kLargestModelFile,
                             std::optional<storage::FileAccess> access = {});

}  // namespace lockstep::model_file
