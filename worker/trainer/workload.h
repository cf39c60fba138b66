#pragma once

#include <memory>
#include <stop_token>

#include "data/samples.h"
#include "job/batch_schedule.h"
#include "job/model_spec.h"
#include "ops/mesh/device_group.h"
#include "ops/model/program.h"
#include "store/shard.h"
#include "transport/messages/messages.h"
#include "worker/trainer/lookahead.h"

namespace lockstep {

// What one member of one generation works from. It never changes, so any thread may read it.
struct Workload {
  Workload(const message::Start& start, const DeviceGroup& own_devices);

  const WeightLayout& layout() const { return graph->weights; }
  Device& device() const { return kernels->device(); }
  Shard::Setup shard_setup() const;

  // Floats go between processes through the host's memory; those that stay in this one are not copied.
  Array<float> sent_to(std::uint32_t member, const Array<float>& floats) const {
    return member == rank ? floats : device().download(floats);
  }
  Array<float> received_from(std::uint32_t member, const Array<float>& floats) const {
    return member == rank ? floats : device().upload(floats);
  }

  message::Generation generation;
  std::uint32_t rank;
  std::shared_ptr<Kernels> kernels;  // Of the first device.
  Job job;
  ModelSpec model;
  std::shared_ptr<const ModelGraph> graph;
  std::vector<std::shared_ptr<const Samples>> samples;  // By segment, or the one set of a job that has none.
  BatchSchedule batches;
  Lookahead lookahead;
  tables::Placement placement;
  DeviceGroup devices;
  // If the model streams: how many lanes go through its legs together, on all devices.
  std::uint32_t round_lanes = 0;
  std::vector<std::shared_ptr<const Program>> programs;  // For each device with memory of its own.
  // Whether it is the job's only worker, and its GPU has all the weights. Ids and gradients then stay there,
  // and the launches from one step's wait to the next are issued as one.
  bool is_resident = false;
  std::shared_ptr<void> held_launches;
  mutable std::stop_source abandoned;  // Once nobody wants the generation's lanes.
};

// How many of the first `steps` have their lanes computed twice. None do in a job whose bits may vary.
inline std::uint64_t double_checks_in(const Job& job, std::uint64_t steps) {
  const bool repeats =
      !job.train.staleness.async && (job.train.precision == Precision::kFp32 || !job.cluster.mixed);
  return repeats ? static_cast<std::uint64_t>(static_cast<double>(steps) * job.cluster.double_check) : 0;
}
inline bool is_double_checked(const Job& job, std::uint64_t step) {
  return double_checks_in(job, step + 1) > double_checks_in(job, step);
}

inline message::Reduced report_of(const Workload& workload, std::uint64_t step,
                                  const GradientMeasures& measures) {
  return {workload.generation,    step,
          measures.loss,          measures.dense_squares,
          measures.table_squares, measures.fingerprint,
          measures.group_squares};
}

// The pieces end to end, on their device. A single piece is not copied.
Array<float> joined(Device& device, const std::vector<Array<float>>& pieces);

// Throws unless a message from a peer makes sense.
void expect(bool holds, const char* what);

}  // namespace lockstep
