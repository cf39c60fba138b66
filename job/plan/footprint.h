#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "job/plan/machine.h"
#include "job/plan/step_model.h"

namespace lockstep::plan {

struct WorkerShape {
  std::uint64_t workers = 1;
  std::uint64_t threads = 1;
  std::uint64_t devices = 1;
  bool gpu = false;
  bool has_bf16 = true;  // A CPU without it runs a bf16 job in fp32, which takes more memory.

  // What computes side by side in one worker.
  std::uint64_t units() const { return gpu ? devices : threads; }
};

// The bytes that the busiest worker must have; with GPUs, the first of its GPUs.
struct Footprint {
  double shard = 0;    // Its dense blocks and their copies, with the optimizer's state.
  double tables = 0;   // The same of rows,
  double index = 0;    // and what finds them, which lies where they do.
  double weights = 0;  // Those that a step has fetched.
  double gradients = 0;
  double activations = 0;
  // Weights and gradients as they arrive. It depends on timing, so the total lacks it.
  double in_transit = 0;

  double total() const { return shard + tables + index + weights + gradients + activations; }
};

// Takes the rows of each table.
Footprint footprint_of(const Job& job, const ModelGraph& graph, const std::vector<TableSize>& tables,
                       std::uint64_t TableSize::* rows, WorkerShape shape);

// An error that says what to change, if the job is sure to need more memory than there is. `sharers` workers
// run in the one room.
std::optional<Error> why_it_cannot_fit(const Job& job, const Dataset& dataset, const ModelGraph& graph,
                                       WorkerShape shape, Room room, std::uint64_t sharers);

}  // namespace lockstep::plan
