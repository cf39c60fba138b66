#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "data/schema.h"
#include "job/job.h"
#include "ops/model/model_graph.h"

namespace lockstep {

// What a job with model.init started from.
struct WarmStart {
  Hash128 digest;  // Of its weights and state.
  // How often the optimizers' states had been updated; 0 for one that starts afresh.
  std::uint64_t dense_updates = 0;
  std::uint64_t table_updates = 0;

  bool operator==(const WarmStart&) const = default;
};

// A model without its weights: how it reads data, and its layers. Stored models carry it, so they do not
// depend on how a later release builds a model kind.
struct ModelSpec {
  Schema schema;
  std::vector<Layer> layers;
  double negative_rate = 1;  // The share of negatives that its training data kept.
  double mean_weight = 1;    // Of its training samples.
  std::optional<WarmStart> warm_start;
  std::uint64_t batch = 0;  // That it was trained with; 0 if it does not say.
  // By name, the small files of the Hugging Face folder that it comes from, for an export to write again.
  std::map<std::string, std::string> hub_files;

  // The seed matters only for training.
  std::shared_ptr<const ModelGraph> graph(std::uint64_t seed) const;
  // For a sample of so many positions, which continues a text of up to `longest`.
  ModelGraph graph_to_continue(std::size_t positions, std::size_t longest) const;
  // The most positions that a model of text can read.
  std::size_t longest_text() const;

  std::string to_json() const;
  static ModelSpec from_json(std::string_view text, const Origin& where);
};

// Over many features, a factorization machine's plain sums of pairs and of buckets would drown its other
// terms.
enum class Sums : std::uint8_t { kPlain, kDamped };

// The layers of the job's model kind, fitted to the data's columns. With the model of model.init, they are
// laid out so that a column which is added changes no score at first.
ModelSpec design_model(const Job& job, const Schema& schema, Sums sums = Sums::kPlain,
                       const ModelSpec* earlier = nullptr);
// None if it is no factorization machine.
std::optional<Sums> sums_of(const ModelSpec& model);

// That of its kind, or "several".
std::string task_name(const Schema& schema);
// How many scores a model gives for each sample, or for each position of a text.
std::size_t output_count(const Schema& schema);

}  // namespace lockstep
