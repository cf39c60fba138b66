#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/plan/footprint.h"

namespace lockstep::plan {

// The bytes that one step puts on the links, and how many latencies follow one another.
struct AxisTraffic {
  double bytes = 0;  // That the busiest member sends.
  std::uint64_t hops = 0;
};

// One step on some number of workers.
struct Forecast {
  // Seconds of the busiest worker.
  double products = 0;
  double memory = 0;
  double tables = 0;
  double links = 0;

  AxisTraffic between_workers;
  AxisTraffic between_devices;
  double wire_bytes = 0;    // That all processes together send.
  double worker_bytes = 0;  // The busiest one's peak,
  double peak_bytes = 0;    // and the sum of all processes' peaks.

  double seconds() const { return products + memory + tables + links; }
  // "products", "memory", "tables" or "links".
  std::string bound() const;
};

// Prices a job's step on a machine. All three must outlive it.
class Forecaster {
 public:
  Forecaster(const Job& job, const Dataset& dataset, const ModelGraph& graph, Machine machine);

  const std::vector<LayerCost>& layers() const { return layers_; }
  const std::vector<TableSize>& tables() const { return tables_; }
  // For one lane on one core or GPU.
  double seconds_of(const LayerCost& layer) const;

  // Each worker has cores or GPUs of its own.
  Forecast on(WorkerShape shape) const;

 private:
  struct Times {
    double products = 0;
    double memory = 0;
  };

  Times times_of(const ir::Work& work) const;
  void add_work(Forecast& forecast, WorkerShape shape, LaneSpan lanes) const;
  void add_traffic(Forecast& forecast, WorkerShape shape, const std::vector<LaneSpan>& shares) const;
  void add_memory(Forecast& forecast, WorkerShape shape, const std::vector<LaneSpan>& shares) const;

  const Job& job_;
  const Dataset& dataset_;
  const ModelGraph& graph_;
  Machine machine_;
  std::vector<TableSize> tables_;
  BatchIds ids_;
  std::vector<LayerCost> layers_;
  double dense_bytes_;
};

}  // namespace lockstep::plan
