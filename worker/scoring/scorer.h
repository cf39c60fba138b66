#pragma once

#include <functional>
#include <memory>

#include "data/samples.h"
#include "job/evaluation/scores.h"
#include "job/stored_model.h"
#include "ops/model/program.h"
#include "worker/scoring/row_set.h"

namespace lockstep::evaluation {

// Null for an id that has no row, which then reads as zeros. Safe from any thread.
using FindRow = std::function<const float*(std::size_t table, std::uint64_t id)>;

FindRow rows_of(const StoredModel& model);

// All rows of the model's item table, or none if it has no such table.
RowSet items_of(const StoredModel& model);

// Every batch is padded to this height, which the model sets, so a sample's score does not depend on its
// neighbours.
std::size_t scoring_rows(const ModelGraph& graph, const Schema& schema);

// Samples that were set aside from the training data lack the same share of negatives.
inline MetricsTally tally_for(const ModelSpec& model, bool from_training) {
  return MetricsTally(model.schema, {model.negative_rate, from_training ? model.negative_rate : 1});
}

// A model's forward pass, for validation on the workers and for a stored model alike. The scores are
// corrected for the negatives that the training data left out. Safe from any thread.
class Scorer {
 public:
  // What a sample's row holds: its scores, or those and then the model's named outputs.
  enum class Columns : std::uint8_t { kScores, kAll };

  // `dense` is on the kernels' device.
  Scorer(ModelSpec model, std::shared_ptr<const ModelGraph> graph, std::shared_ptr<Kernels> kernels,
         Array<float> dense, std::size_t batch_rows);

  std::size_t batch_rows() const { return batch_rows_; }
  std::size_t width_of(Columns columns) const;

  // In the host's memory, for at most batch_rows() samples.
  Array<float> score(const Batch& batch, const FindRow& find, Columns columns = Columns::kScores) const;
  // `items` count only for a model of the next item.
  BatchSums measure(const Batch& batch, const FindRow& find, const RowSet& items,
                    const MetricsTally& tally) const;

 private:
  ModelSpec model_;
  std::shared_ptr<const ModelGraph> graph_;
  std::shared_ptr<Kernels> kernels_;
  std::size_t batch_rows_;
  std::shared_ptr<const Program> program_;
  Program::Weights weights_;
};

}  // namespace lockstep::evaluation
