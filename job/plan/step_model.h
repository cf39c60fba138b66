#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "job/batch_schedule.h"
#include "job/lane_batch.h"
#include "job/lanes.h"
#include "ops/compiler/cost.h"
#include "ops/model/model_graph.h"

// What a job's step does, whatever runs it.
namespace lockstep::plan {

struct LayerCost {
  std::string name;
  std::uint64_t weights = 0;
  ir::Work lane;          // Forward and backward.
  double kept_bytes = 0;  // Of a lane, from its forward pass until its backward pass.
};

// What a lane holds, on average.
struct LaneSize {
  std::size_t rows = 0;
  std::vector<std::size_t> positions;  // By sequence.
  std::size_t next_items = 0;
  std::size_t candidates = 0;
};

// A layer whose work another's kernel does is counted with that one.
std::vector<LayerCost> cost_by_layer(const ModelGraph& model, const LaneSize& lane);

struct TableSize {
  std::string name;
  std::size_t width = 0;
  std::uint64_t rows = 0;  // At the job's end, if every id is admitted and none expires.
  std::uint64_t sure_rows = 0;
  std::size_t row_bytes = 0;  // With the optimizer's state.
};

std::vector<TableSize> table_sizes(const Job& job, const Dataset& dataset, const ModelGraph& graph);

// The ids of the job's first batch.
class BatchIds {
 public:
  // Summed over the tables.
  struct Count {
    double ids = 0;
    double id_bytes = 0;  // Of a row for each.
    double rows = 0;      // Distinct.
    double row_bytes = 0;
  };

  BatchIds(const Job& job, const Samples& samples, const ModelGraph& graph);

  Count of(LaneSpan lanes) const;
  double sample_bytes() const { return sample_bytes_; }
  LaneSize lane_size(const Schema& schema) const;

 private:
  const WeightLayout& layout_;
  LaneBatch lanes_;
  std::vector<Array<std::uint64_t>> ids_;  // By source.
  double sample_bytes_ = 0;
  mutable std::map<std::pair<std::uint32_t, std::uint32_t>, Count> counted_;
};

}  // namespace lockstep::plan
