#include "job/plan/footprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "base/units.h"
#include "job/streaming.h"
#include "ops/kernels/launch_size.h"
#include "ops/model/compile.h"
#include "store/optimizers/optimizer.h"

namespace lockstep::plan {
namespace {

// An id and a row number, in a hash table that has room to spare.
constexpr double kIndexBytesPerRow = 18;

struct Overflow {
  double needed = 0;
  std::uint64_t room = 0;
  const char* where = "";
};

// With GPUs, the host has only the tables that the job keeps there.
std::optional<Overflow> overflow_of(const Job& job, const Footprint& need, bool gpu, Room room,
                                    std::uint64_t sharers) {
  const double host_tables = job.tables.memory == tables::TableMemory::kHost ? need.tables + need.index : 0;
  const double on_host = gpu ? host_tables : need.total();
  const auto all = static_cast<double>(sharers);
  if (gpu && need.total() - on_host > static_cast<double>(room.gpu))
    return Overflow{need.total() - on_host, room.gpu, "on a GPU"};
  if (on_host * all > static_cast<double>(room.host))
    return Overflow{on_host * all, room.host, "on a machine"};
  return std::nullopt;
}

struct Advice {
  const char* key;
  const char* part;
  std::string remedy;
};

Advice advice_for(const Job& job, const Footprint& need, WorkerShape shape, std::uint64_t sharers) {
  const char* spread = sharers > 1 ? "submit it to more machines" : "use more workers, on more machines";
  const double dense = need.shard + need.weights + need.gradients;
  if (need.tables + need.index >= std::max(dense, need.activations)) {
    const bool could_leave = shape.gpu && job.tables.memory != tables::TableMemory::kHost;
    return {"model.dim", "its tables",
            fmt::format("{}{}; or set tables.max_rows or tables.min_count, or lower model.dim",
                        could_leave ? "set tables.memory = \"host\"; or " : "", spread)};
  }
  if (need.activations >= dense)
    return {"train.batch", "its lanes' activations",
            job.train.recompute ? "raise train.lanes, or lower train.batch"
                                : "raise train.lanes, set train.recompute, or lower train.batch"};
  return {"model.kind", "its dense weights, their gradients and their optimizer's state",
          fmt::format("{}; or make the layers narrower or fewer", spread)};
}

double bytes_of(std::size_t floats) { return static_cast<double>(floats * sizeof(float)); }

void add_whole_step(const Job& job, const ModelGraph& graph, const ir::Plan& plan, WorkerShape shape,
                    Footprint& need) {
  // A sole owner lends its own. A CPU packs them for the forward and for the backward product.
  const double dense = bytes_of(graph.weights.dense_size);
  const bool in_bf16 = job.train.precision == Precision::kBf16 && shape.has_bf16;
  const double packed_copies = shape.gpu ? (in_bf16 ? 1 : 0) : 2;
  need.weights = dense * ((shape.workers > 1 ? 1 : 0) + packed_copies * (in_bf16 ? 0.5 : 1));

  // Each thread holds its launch's gradients, and one for each level of the tree above that waits for its
  // other half.
  const std::uint64_t lanes = ceil_div(job.train.lanes, shape.workers);
  const std::uint64_t busy = std::min(shape.units(), lanes);
  const std::uint64_t each = std::bit_floor(ceil_div(lanes, busy));
  const std::uint64_t launch = std::min<std::uint64_t>(
      each, lanes_in_a_launch(lane_floats(plan, graph), shape.gpu ? kGpuLanesPerLaunch : 1));
  const auto copies = static_cast<double>(shape.gpu ? 1 : busy);
  need.gradients = dense * copies * static_cast<double>(launch + std::countr_zero(each / launch));
  need.activations = copies * bytes_of(launch * plan.lanes.floats);
  const auto workers = static_cast<double>(shape.workers);
  need.in_transit = 2 * dense * (workers - 1) / workers;
}

void add_streamed_step(const Job& job, const ModelGraph& graph, const ir::Plan& plan, WorkerShape shape,
                       Footprint& need) {
  const std::uint64_t lanes = std::bit_floor(ceil_div(job.train.lanes, shape.workers));
  const std::uint64_t round =
      std::min<std::uint64_t>(lanes, lanes_in_a_round(job, graph, shape.workers, shape.gpu));
  const std::uint64_t senders = std::min(shape.workers, job.train.lanes);
  const double share = bytes_of(graph.weights.dense_size) / static_cast<double>(shape.workers);
  need.weights = shape.workers > 1 ? bytes_of(weights_in_hand(plan, graph.weights)) : 0;
  need.activations =
      bytes_of((shape.gpu ? round : std::min(lanes, round * shape.devices)) * plan.lanes.floats);
  // An owner holds the sum of its slots, and a partial sum for each level of each sender's tree of rounds.
  const std::uint64_t levels = std::countr_zero(lanes / std::min(lanes, round * shape.devices));
  need.gradients =
      bytes_of(round * (lane_floats(plan, graph) - plan.lanes.floats)) +
      share * static_cast<double>(std::max(std::min(shape.workers, job.cluster.replicas), senders * levels));
  // A gradient waits at its owner until its neighbour in the tree has come too.
  need.in_transit = levels == 0 && senders > 1 ? share * (static_cast<double>(senders) / 2 - 1) + need.weights
                                               : need.weights;
}

}  // namespace

Footprint footprint_of(const Job& job, const ModelGraph& graph, const std::vector<TableSize>& tables,
                       std::uint64_t TableSize::* rows, WorkerShape shape) {
  const auto workers = static_cast<double>(shape.workers);
  const double share = std::min(workers, static_cast<double>(job.cluster.replicas)) / workers;
  const auto dense = static_cast<double>(graph.weights.dense_size * sizeof(float));
  const std::size_t planes =
      1 + optimizers::Optimizer(job.optimizer, optimizers::WeightKind::kDense, 1).state_floats(1);
  Footprint need{.shard = dense * share * static_cast<double>(planes + job.train.staleness.steps)};
  for (const TableSize& table : tables) {
    need.tables += static_cast<double>(table.*rows * table.row_bytes) * share;
    need.index += static_cast<double>(table.*rows) * kIndexBytesPerRow * share;
  }

  const ModelGraph trained = as_trained(job, graph, shape.gpu);
  const bool in_bf16 = job.train.precision == Precision::kBf16 && shape.has_bf16;
  const ir::Plan plan =
      compile(trained, {.lane_rows = ceil_div(job.train.batch, job.train.lanes),
                        .precision = shape.gpu || in_bf16 ? job.train.precision : Precision::kFp32,
                        .stores_bf16 = shape.gpu && in_bf16,
                        .adds_residuals = shape.gpu,
                        .has_one_stream = shape.gpu});
  if (trained.streams) {
    add_streamed_step(job, trained, plan, shape, need);
  } else {
    add_whole_step(job, trained, plan, shape, need);
  }
  return need;
}

std::optional<Error> why_it_cannot_fit(const Job& job, const Dataset& dataset, const ModelGraph& graph,
                                       WorkerShape shape, Room room, std::uint64_t sharers) {
  const Footprint need =
      footprint_of(job, graph, table_sizes(job, dataset, graph), &TableSize::sure_rows, shape);
  const std::optional<Overflow> overflow = overflow_of(job, need, shape.gpu, room, sharers);
  if (!overflow) return std::nullopt;
  Advice advice = advice_for(job, need, shape, sharers);
  return bad_input(
      job.origin_of(advice.key),
      fmt::format("the job cannot fit: with {}, it needs at least {} {} that has {}, mostly for {}",
                  counted(shape.workers, "worker"), in_units(overflow->needed, "B"), overflow->where,
                  in_units(static_cast<double>(overflow->room), "B"), advice.part),
      std::move(advice.remedy));
}

}  // namespace lockstep::plan
