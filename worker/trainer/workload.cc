#include "worker/trainer/workload.h"

#include "job/optimizer_groups.h"
#include "job/streaming.h"
#include "ops/model/cached_program.h"

namespace lockstep {
namespace {

constexpr const char* kStart = "the coordinator's job";

Job completed_job(const message::Start& start) {
  Job job = parse_stored_job(start.job.toml, kStart);
  expect(job.train.batch > 0 && job.train.lanes > 0, "a job without its defaults");
  expect(start.rank < start.addresses.size() && start.owner_count <= start.addresses.size(),
         "a rank beyond the members");
  return job;
}

std::vector<std::shared_ptr<const Samples>> samples_of(const message::JobStart& start) {
  if (start.segments.empty()) return {open_samples(start.samples)};
  std::vector<std::shared_ptr<const Samples>> all;
  for (const message::Segment& segment : start.segments) {
    all.push_back(segment.samples.empty() ? nullptr : open_samples(segment.samples));
    expect(!all.back() || all.back()->size() == segment.count, "a segment of another size");
  }
  return all;
}

std::vector<Segment> segments_of(const message::JobStart& start) {
  std::vector<Segment> segments;
  segments.reserve(start.segments.size());
  for (const auto& [samples, count, first_step, before] : start.segments)
    segments.push_back({samples, count, first_step, before});
  return segments;
}

// A CPU stands for as many devices as the job asks for.
DeviceGroup devices_for(const Job& job, const DeviceGroup& own) {
  if (own.device(0).kind() != "cpu" || job.cluster.devices <= 1) return own;
  return DeviceGroup(std::vector(job.cluster.devices, own.kernels(0)));
}

}  // namespace

Workload::Workload(const message::Start& start, const DeviceGroup& own_devices)
    : generation(start.generation),
      rank(start.rank),
      kernels(own_devices.kernels(0)),
      job(completed_job(start)),
      model(ModelSpec::from_json(start.job.model, {kStart})),
      graph(std::make_shared<ModelGraph>(
          as_trained(job, *model.graph(job.seed()), job.cluster.device == DeviceChoice::kCuda))),
      samples(samples_of(start.job)),
      batches(job.train, samples[0] ? samples[0]->size() : 0, segments_of(start.job)),
      lookahead(job.train.staleness),
      placement(start.owner_count, start.owners.span(), start.copies.span(), layout().dense_size,
                strip_cuts(job, layout())),
      devices(devices_for(job, own_devices)) {
  if (graph->streams) {
    round_lanes = static_cast<std::uint32_t>(
        lanes_in_a_round(job, *graph, placement.owners(), job.cluster.device == DeviceChoice::kCuda) *
        std::max<std::uint64_t>(job.cluster.devices, 1));
  }
  const Staleness staleness = job.train.staleness;
  if (kernels->indexes_ids() && placement.owners() == 1 && job.cluster.reduce == Reduce::kSharded &&
      devices.size() == 1 && !graph->streams && staleness.steps == 0 && !staleness.async &&
      job.tables.memory != tables::TableMemory::kHost) {
    is_resident = true;
    held_launches = kernels->hold_launches();
  }
  std::string key = std::to_string(job.seed()) + " " + start.job.model;
  for (const Parameter& parameter : layout().parameters) key += parameter.is_frozen ? '*' : '.';
  for (std::size_t each = 0; each < own_devices.size(); ++each) {
    programs.push_back(cached_program(key, graph, own_devices.kernels(each), batches.lane_rows(),
                                      Purpose::kTraining, job.train.precision));
  }
}

Shard::Setup Workload::shard_setup() const {
  const WarmStart earlier = model.warm_start.value_or(WarmStart());
  return {kernels,
          layout(),
          job.seed(),
          optimizers::Optimizer(job.optimizer, optimizers::WeightKind::kDense, batches.total_steps(),
                                earlier.dense_updates),
          optimizers::Optimizer(job.table_optimizer, optimizers::WeightKind::kTable, batches.total_steps(),
                                earlier.table_updates),
          job.train.staleness,
          job.tables,
          group_optimizers(job, batches.total_steps())};
}

Array<float> joined(Device& device, const std::vector<Array<float>>& pieces) {
  if (pieces.size() == 1) return pieces[0];
  std::size_t size = 0;
  for (const Array<float>& piece : pieces) size += piece.size();
  Array<float> whole = device.allocate<float>(size);
  std::size_t first = 0;
  for (const Array<float>& piece : pieces) {
    device.copy(piece.bytes(), whole.slice(first, piece.size()).bytes());
    first += piece.size();
  }
  return whole;
}

void expect(bool holds, const char* what) {
  if (!holds) throw failure(std::string("a peer sent ") + what);
}

}  // namespace lockstep
