#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "job/timetable.h"
#include "ops/graph/graph.h"
#include "worker/trainer/lanes.h"

// What a job's step does, whatever runs it.
namespace lockstep {

// Forward and backward, over some lanes.
struct Work {
  double product_flops = 0;
  double rectified_flops = 0;  // Products with an operand that has been through a ReLU.
  double attention_flops = 0;
  double activation_bytes = 0;  // Read and written.
  double weight_bytes = 0;      // The same, of weights and their gradients.

  double flops() const { return product_flops + rectified_flops + attention_flops; }
  double bytes() const { return activation_bytes + weight_bytes; }
};

struct LayerCost {
  std::string name;
  std::uint64_t weights = 0;
  Work lane;
  double kept_bytes = 0;  // Of a lane, from its forward pass until its backward pass.
};

std::vector<LayerCost> cost_by_layer(const Graph& graph, std::size_t lane_rows);

struct TableSize {
  std::string name;
  std::size_t width = 0;
  std::uint64_t rows = 0;  // At the job's end, if every id is admitted and none expires.
  std::uint64_t sure_rows = 0;
  std::size_t row_bytes = 0;  // With the optimizer's state.
};

std::vector<TableSize> table_sizes(const Job& job, const Dataset& dataset, const Graph& graph);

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

  BatchIds(const Job& job, const Samples& samples, const Graph& graph);

  Count of(LaneSpan lanes) const;
  double sample_bytes() const { return sample_bytes_; }

 private:
  const WeightLayout& layout_;
  std::size_t lane_rows_;
  Batch batch_;
  std::vector<Array<std::uint64_t>> ids_;  // By source.
  double sample_bytes_ = 0;
  mutable std::map<std::pair<std::uint32_t, std::uint32_t>, Count> counted_;
};

}  // namespace lockstep
