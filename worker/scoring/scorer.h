#pragma once

#include <functional>
#include <memory>

#include "data/samples.h"
#include "job/evaluation/scores.h"
#include "job/stored_model.h"
#include "ops/model/pass.h"
#include "store/tables/id_groups.h"
#include "worker/scoring/batch_feed.h"
#include "worker/scoring/item_ranking.h"

namespace lockstep::evaluation {

// Writes a row for each id, and zeros for one that has none. Safe from any thread.
using ReadRows = std::function<void(std::size_t table, std::span<const std::uint64_t> ids, float* rows)>;

// With `missing`, it is for one thread.
ReadRows rows_of(const StoredModel& model, model_file::IdFilter* missing = nullptr);

// All rows of the model's item table, or none if it has no such table.
RowSet items_of(const StoredModel& model);

// The most samples in a batch. A sample's score depends neither on their number nor on its neighbours.
std::size_t scoring_rows(const ModelGraph& graph, const Schema& schema);

// Samples that were set aside from the training data lack the same share of negatives.
inline MetricsTally tally_for(const ModelSpec& model, bool from_training) {
  return MetricsTally(model.schema, {model.negative_rate, from_training ? model.negative_rate : 1});
}

// Dense weights on a device: all of them, or for a model that streams, a way to each parameter's.
struct DenseWeights {
  Array<float> flat;
  std::function<Array<float>(const Parameter&)> of;
};

// Those of a model that streams stay in their files. The device must outlive them.
DenseWeights dense_weights_of(const model_file::StoredWeights& model, bool streams, Device& device);

// Runs a leg with those of a model that are at hand.
void run_leg(Pass& pass, const Leg& leg, const WeightLayout& layout, const DenseWeights& weights);

// A model's forward pass, for validation on the workers and for a stored model alike. The scores are
// corrected for the negatives that the training data left out. For a model of tokens, a sample's one score is
// its loss. Safe from any thread.
class Scorer {
 public:
  // What a sample's row holds: its scores, or those and then the model's named outputs.
  enum class Columns : std::uint8_t { kScores, kAll };

  // One batch on its way through the legs, for a caller who has their weights. The scorer must outlive it.
  class Scoring {
   public:
    Scoring(const Scorer& scorer, const Batch& batch, const ReadRows& read_rows);
    Scoring(const Scoring&) = delete;

    Pass& pass() { return pass_; }
    // These two are for after the last leg.
    Array<float> scores(Columns columns) const;
    BatchSums sums(const RankedItems& items, const MetricsTally& tally) const;

   private:
    const Scorer& scorer_;
    LaneBatch lane_;
    BatchFeed floats_;
    Feed feed_;
    std::vector<Bytes> held_;  // What the feed's tables point to.
    Pass pass_;
  };

  Scorer(ModelSpec model, std::shared_ptr<const ModelGraph> graph, std::shared_ptr<Kernels> kernels,
         DenseWeights dense, std::size_t batch_rows);

  std::size_t batch_rows() const { return batch_rows_; }
  const std::shared_ptr<const Program>& program() const { return program_; }
  std::size_t width_of(Columns columns) const;

  // In the host's memory, for at most batch_rows() samples.
  Array<float> score(const Batch& batch, const ReadRows& read_rows, Columns columns = Columns::kScores) const;
  // `items` count only for a model of the next item.
  BatchSums measure(const Batch& batch, const ReadRows& read_rows, const RankedItems& items,
                    const MetricsTally& tally) const;

 private:
  void run_legs(Scoring& scoring) const;

  ModelSpec model_;
  std::shared_ptr<const ModelGraph> graph_;
  std::shared_ptr<Kernels> kernels_;
  std::size_t batch_rows_;
  std::shared_ptr<const Program> program_;
  DenseWeights dense_;
  Program::Weights loaded_;
};

}  // namespace lockstep::evaluation
