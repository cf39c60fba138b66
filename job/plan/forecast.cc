#include "job/plan/forecast.h"

#include <algorithm>
#include <array>

#include "data/sampling/sample_order.h"
#include "job/streaming.h"
#include "ops/mesh/link_cost.h"
#include "store/optimizers/optimizer.h"

namespace lockstep::plan {
namespace {

constexpr double kIdBytes = sizeof(std::uint64_t);
// A message's header, and its frames.
constexpr double kMessageBytes = 300;
// What processes have with their libraries, threads and UCX, as measured on a job of next to no size.
constexpr double kCoordinatorBytes = 35e6;
constexpr double kWorkerBytes = 48e6;
constexpr double kSharedQueueBytes = 9e6;  // Once a worker has peers.
// An id's number, place and lane in each of two batches, and its share of the table that numbers it.
constexpr double kGroupingBytes = 36;

// Gathering the weights and scattering the gradients cost what an all-reduce does.
AxisTraffic all_sum(double bytes, std::size_t members) {
  const cost::Traffic link = cost::all_sum(static_cast<std::uint64_t>(bytes), {&members, 1});
  return {static_cast<double>(link.bytes), link.hops};
}

}  // namespace

std::string Forecast::bound() const {
  const std::array<std::pair<double, const char*>, 4> parts{
      {{products, "products"}, {memory, "memory"}, {tables, "tables"}, {links, "links"}}};
  return std::ranges::max(parts, {}, [](const auto& part) { return part.first; }).second;
}

Forecaster::Forecaster(const Job& job, const Dataset& dataset, const ModelGraph& graph, Machine machine)
    : job_(job),
      dataset_(dataset),
      graph_(graph),
      machine_(std::move(machine)),
      tables_(table_sizes(job, dataset, graph)),
      ids_(job, *dataset.train, graph),
      layers_(cost_by_layer(as_trained(job, graph, machine_.has_gpus()), ids_.lane_size(dataset.schema))),
      dense_bytes_(static_cast<double>(graph.weights.dense_size * sizeof(float))) {}

// A layer is held up by its products or by its bytes, whichever take longer.
Forecaster::Times Forecaster::times_of(const ir::Work& work) const {
  const Rates& rates = machine_.rates;
  const double products = work.product_flops / rates.product_flops +
                          work.rectified_flops / rates.rectified_flops +
                          work.attention_flops / rates.attention_flops;
  const double memory =
      work.activation_bytes / rates.activation_bytes + work.weight_bytes / rates.memory_bytes;
  return products >= memory ? Times{products, 0} : Times{0, memory};
}

double Forecaster::seconds_of(const LayerCost& layer) const {
  const Times times = times_of(layer.lane);
  return times.products + times.memory;
}

void Forecaster::add_work(Forecast& forecast, WorkerShape shape, LaneSpan lanes) const {
  const Rates& rates = machine_.rates;
  const auto units = static_cast<double>(shape.units());
  // A CPU's spare threads share a lane's tiles, but a lane has one GPU.
  const double turns =
      shape.gpu ? static_cast<double>(ceil_div(lanes.count, shape.devices)) : lanes.count / units;
  for (const LayerCost& layer : layers_) {
    const Times times = times_of(layer.lane);
    forecast.products += times.products * turns;
    forecast.memory += times.memory * turns;
  }

  // Passes over the dense vector: a node of the lane tree makes three, packing two for each of its forms, and
  // an owner one for the norm, one for the gradient and two for each plane.
  const auto workers = static_cast<double>(shape.workers);
  const double share = std::min(workers, static_cast<double>(job_.cluster.replicas)) / workers;
  const auto planes = static_cast<double>(
      1 + optimizers::Optimizer(job_.optimizer, optimizers::WeightKind::kDense, 1).state_floats(1));
  const double senders = std::min(workers, static_cast<double>(job_.train.lanes));
  const double owning = 3 * (senders - 1) / workers + (2 + 2 * planes) * share + (shape.workers > 1 ? 2 : 0);
  const double owner_units = shape.gpu ? 1 : units;
  const double packing = shape.gpu ? 2 : 4;
  forecast.memory += dense_bytes_ *
                     (3 * std::max(turns - 1 / units, 0.0) + (packing + owning) / owner_units) /
                     rates.memory_bytes;

  const BatchIds::Count own = ids_.of(lanes);
  const BatchIds::Count all = ids_.of({0, static_cast<std::uint32_t>(job_.train.lanes)});
  // With several workers, an owner reads the rows that each asks for, and groups the ids that each pushes.
  const double served = shape.workers > 1 ? own.rows * senders / workers : 0;
  forecast.tables = (2 * own.id_bytes + 2 * own.row_bytes + 4 * all.row_bytes * share) / rates.memory_bytes;
  if (rates.ids > 0)
    forecast.tables = (own.ids + served) / rates.ids + (all.rows * share + served) / rates.rows;
  forecast.tables /= owner_units;
}

void Forecaster::add_traffic(Forecast& forecast, WorkerShape shape,
                             const std::vector<LaneSpan>& shares) const {
  const auto workers = static_cast<double>(shape.workers);
  const double elsewhere = (workers - 1) / workers;
  const bool sharded = job_.cluster.reduce == Reduce::kSharded;
  const BatchIds::Count all = ids_.of({0, static_cast<std::uint32_t>(job_.train.lanes)});
  const double whole = dense_bytes_ + all.row_bytes + all.rows * kIdBytes;

  // A streamed round fetches the weights for its forward and its backward pass, and pushes its own sum.
  const ModelGraph trained = as_trained(job_, graph_, shape.gpu);
  const std::size_t round = trained.streams
                                ? lanes_in_a_round(job_, trained, shape.workers, shape.gpu) * shape.devices
                                : job_.train.lanes;
  const auto rounds_of = [&](LaneSpan subtree) {
    return static_cast<double>(ceil_div(subtree.count, round));
  };

  double answers = 0;
  double pushes = 0;
  double busiest = 0;
  for (const LaneSpan lanes : shares) {
    if (lanes.count == 0) continue;
    const BatchIds::Count pulled = ids_.of(lanes);
    answers +=
        ((trained.streams ? 0 : dense_bytes_) + pulled.row_bytes) * elsewhere + (workers - 1) * kMessageBytes;
    double sent = pulled.rows * kIdBytes * elsewhere;
    for (const LaneSpan subtree : subtrees_of(lanes)) {
      const BatchIds::Count pushed = ids_.of(subtree);
      if (trained.streams) answers += 2 * rounds_of(subtree) * dense_bytes_ * elsewhere;
      sent += (rounds_of(subtree) * dense_bytes_ + pushed.row_bytes + pushed.rows * kIdBytes +
               workers * kMessageBytes) *
              (sharded ? elsewhere : 1);
    }
    pushes += sent;
    busiest = std::max(busiest, sent);
  }
  const double copies = job_.cluster.replicas > 1 && shape.workers > 1 ? whole : 0;
  forecast.wire_bytes = answers + pushes + copies + (sharded ? 0 : whole) + 2 * workers * kMessageBytes;
  forecast.between_workers = {busiest + (answers + copies) / workers,
                              all_sum(dense_bytes_, shape.workers).hops};
  forecast.between_devices = all_sum(dense_bytes_, shape.devices);

  // With the reducer at the coordinator, every gradient comes in over its one link.
  const Link& link = machine_.link;
  const double narrowest = sharded ? forecast.between_workers.bytes : pushes + whole + answers / workers;
  const AxisTraffic inside = shape.gpu ? forecast.between_devices : AxisTraffic{};
  constexpr std::uint64_t kCommitHops = 2;
  forecast.links =
      (narrowest + inside.bytes) / link.bytes_per_second +
      static_cast<double>(forecast.between_workers.hops + inside.hops + kCommitHops) * link.latency_seconds;
  // With staleness, the links work while the next step computes.
  if (job_.train.staleness.steps > 0 || job_.train.staleness.async)
    forecast.links = std::max(0.0, forecast.links - forecast.products - forecast.memory - forecast.tables);
}

void Forecaster::add_memory(Forecast& forecast, WorkerShape shape,
                            const std::vector<LaneSpan>& shares) const {
  const Footprint need = footprint_of(job_, graph_, tables_, &TableSize::rows, shape);
  const BatchSchedule batches(job_.train, dataset_.train->size());
  const auto workers = static_cast<double>(shape.workers);
  const double computing = std::min(workers, static_cast<double>(job_.train.lanes));
  const BatchIds::Count own = ids_.of(shares[0]);
  const double batch = ids_.sample_bytes() * static_cast<double>(shares[0].count * batches.lane_rows());
  // Two batches are in hand, with a gradient for each id, and their rows as pulled, joined and summed. The
  // count of rows varies, so the cache of blocks comes to hold those in two sizes.
  const double in_step = 2 * batch + own.ids * kGroupingBytes + own.id_bytes + 2 * 3 * own.row_bytes;
  // The pages of the cache that it has read count as its own, up to a window of the shuffle.
  const double mapped =
      ids_.sample_bytes() *
      static_cast<double>(std::min(
          {dataset_.train->size(), batches.samples_before(batches.total_steps()),
           data::sampling::SampleOrder::kBlockSamples * data::sampling::SampleOrder::kMostWindowBlocks}));
  // A checkpoint lists the ids in order.
  double saving = 0;
  for (const TableSize& table : tables_) saving += static_cast<double>(table.rows) * kIdBytes / workers;
  const double process = kWorkerBytes + (shape.workers > 1 ? kSharedQueueBytes : 0);
  const double holding = need.shard + need.tables + need.index + (shape.gpu ? 0 : process + saving);
  forecast.worker_bytes = holding + need.weights + need.gradients + need.activations + in_step +
                          need.in_transit + (shape.gpu ? 0 : mapped);
  forecast.peak_bytes =
      forecast.worker_bytes * computing + holding * (workers - computing) + kCoordinatorBytes;
}

Forecast Forecaster::on(WorkerShape shape) const {
  const std::vector<LaneSpan> shares =
      share_lanes(static_cast<std::uint32_t>(job_.train.lanes), static_cast<std::uint32_t>(shape.workers));
  Forecast forecast;
  add_work(forecast, shape, shares[0]);
  add_traffic(forecast, shape, shares);
  add_memory(forecast, shape, shares);
  return forecast;
}

}  // namespace lockstep::plan
