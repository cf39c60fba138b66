#include "job/plan/step_model.h"

#include <algorithm>
#include <set>

#include "data/schema/columns.h"
#include "job/batch_ids.h"
#include "ops/model/compile.h"
#include "ops/primitives/ops.h"
#include "store/optimizers/optimizer.h"
#include "store/tables/id_groups.h"

namespace lockstep::plan {
namespace {

constexpr double kFloatBytes = sizeof(float);
// A scaled number seldom strays beyond four deviations, at four buckets to each.
constexpr std::uint64_t kUsualBuckets = 32;

struct IdCount {
  std::string space;
  std::uint64_t distinct = 0;
};

// Of the categories, and then the bags.
std::vector<IdCount> id_counts(const Dataset& dataset) {
  std::map<std::string, std::uint64_t> reported;
  for (const ColumnReport& column : dataset.columns)
    reported.emplace(data::values::name_key(column.name), column.distinct);
  std::vector<IdCount> counts;
  for (const data::schema::Column& column : data::schema::id_columns(dataset.schema))
    counts.push_back({column.hashed_as(), reported[data::values::name_key(column.name)]});
  return counts;
}

std::uint64_t distinct_in(const IdList& source, std::span<const IdCount> columns) {
  std::map<std::string_view, std::uint64_t> by_space;  // Columns that share their ids may share all of them.
  std::uint64_t buckets = 0;
  for (const std::uint32_t column : source) {
    if (column >= columns.size()) {
      buckets += kUsualBuckets;
      continue;
    }
    std::uint64_t& most = by_space[columns[column].space];
    most = std::max(most, columns[column].distinct);
  }
  for (const auto& [space, distinct] : by_space) buckets += distinct;
  return buckets;
}

// Three products. The candidates' rows are read, and their gradients written.
LayerCost cost_of_softmax(std::size_t dim, const LaneSize& lane) {
  const auto scores = static_cast<double>(lane.next_items * lane.candidates);
  return {.name = "softmax over items",
          .lane = {.product_flops = 6 * scores * static_cast<double>(dim),
                   .weight_bytes = 2 * static_cast<double>(lane.candidates * dim) * kFloatBytes},
          .kept_bytes = scores * kFloatBytes};
}

}  // namespace

std::vector<LayerCost> cost_by_layer(const ModelGraph& model, const LaneSize& lane) {
  const ir::Graph graph = compile(model, {.lane_rows = lane.rows}).graph;
  const auto rows_at = [&](ir::Level level) {
    return ir::is_ragged(level) ? lane.positions.at(ir::sequence_of(level)) : lane.rows;
  };
  std::map<std::size_t, LayerCost> by_layer;
  std::set<ir::ValueId> kept;
  for (const ir::Node& node : graph.nodes()) {
    if (node.label.layer == ir::Label::kNoLayer) continue;
    LayerCost& cost = by_layer[node.label.layer];
    cost.lane += ir::work_of(graph, node, rows_at(ir::level_of(graph, node)));
    if (node.as<ir::Input>() != nullptr) cost.weights += graph.type(node.outputs[0]).width();
    for (const ir::ValueId input : node.inputs) {
      if (!node.label.backward || input == ir::kAbsent || graph.type(input).level < ir::Level::kSample)
        continue;
      const ir::Label made = graph.producer(input).label;
      if (!made.backward && made.layer != ir::Label::kNoLayer && kept.insert(input).second)
        cost.kept_bytes +=
            static_cast<double>(graph.type(input).width() * rows_at(graph.type(input).level)) * kFloatBytes;
    }
  }
  std::vector<LayerCost> costs;
  costs.reserve(by_layer.size());
  for (const auto& [layer, cost] : by_layer) costs.emplace_back(cost).name = model.layers[layer].name;
  if (model.item_table) costs.push_back(cost_of_softmax(model.weights.tables[*model.item_table].width, lane));
  return costs;
}

std::vector<TableSize> table_sizes(const Job& job, const Dataset& dataset, const ModelGraph& graph) {
  const BatchSchedule batches(job.train, dataset.train->size());
  const optimizers::Optimizer optimizer(job.table_optimizer, optimizers::WeightKind::kTable,
                                        batches.total_steps());
  // Part of an epoch meets at least its share of the ids.
  const double seen = std::min(1.0, static_cast<double>(batches.samples_before(batches.total_steps())) /
                                        static_cast<double>(dataset.train->size()));
  const bool sheds_rows = job.tables.counts_ids() || job.tables.expire_after > 0;
  const std::uint64_t cap = job.tables.max_rows > 0 ? job.tables.max_rows : UINT64_MAX;
  const std::vector<IdCount> columns = id_counts(dataset);
  std::vector<TableSize> sizes;
  sizes.reserve(graph.weights.tables.size());
  for (const TableSpec& table : graph.weights.tables) {
    const IdList source = graph.weights.columns_of(sizes.size());
    const std::uint64_t ids = source.empty() ? dataset.distinct_ids : distinct_in(source, columns);
    const auto met = static_cast<std::uint64_t>(static_cast<double>(ids) * seen);
    sizes.push_back({table.name, table.width, std::min(ids, cap), sheds_rows ? 0 : std::min(met, cap),
                     (table.width + optimizer.state_floats(table.width)) * sizeof(float)});
  }
  return sizes;
}

BatchIds::BatchIds(const Job& job, const Samples& samples, const ModelGraph& graph)
    : layout_(graph.weights),
      lanes_(read_lanes(job, {job.train, samples.size()}, samples, 1, 0,
                        {0, static_cast<std::uint32_t>(job.train.lanes)})) {
  for (const IdSource& source : layout_.sources) ids_.push_back(ids_of(lanes_, source));
  const Batch& batch = lanes_.batch;
  std::size_t bytes = batch.numbers.bytes().size() + batch.ids.bytes().size() + batch.values.bytes().size() +
                      batch.labels.bytes().size();
  for (const Bags& bags : batch.bags) bytes += bags.ids.bytes().size() + bags.weights.bytes().size();
  sample_bytes_ = static_cast<double>(bytes) / static_cast<double>(batch.size);
}

LaneSize BatchIds::lane_size(const Schema& schema) const {
  const Batch& batch = lanes_.batch;
  LaneSize size{.rows = lanes_.lane_rows, .next_items = ceil_div(batch.next_items.ids.size(), lanes_.lanes)};
  for (const std::size_t bag : schema.sequences())
    size.positions.push_back(ceil_div(batch.bags[bag].ids.size(), lanes_.lanes));
  if (!lanes_.candidates.empty()) size.candidates = lanes_.candidates[0].ids.size();
  return size;
}

BatchIds::Count BatchIds::of(LaneSpan lanes) const {
  const auto [found, is_new] = counted_.try_emplace({lanes.first, lanes.count});
  Count& count = found->second;
  if (!is_new) return count;
  const tables::Placement one_owner(1, 0);
  for (std::size_t source = 0; source < ids_.size(); ++source) {
    const std::size_t first = ids_before(lanes_, layout_.sources[source], lanes.first);
    const std::size_t size = ids_before(lanes_, layout_.sources[source], lanes.end()) - first;
    const auto ids = static_cast<double>(size);
    const auto rows = static_cast<double>(
        tables::distinct_ids(ids_[source].slice(first, size).span(), one_owner).distinct.size());
    for (const TableSpec& table : layout_.tables) {
      if (table.source != source) continue;
      const double bytes = static_cast<double>(table.width) * kFloatBytes;
      count = {count.ids + ids, count.id_bytes + ids * bytes, count.rows + rows,
               count.row_bytes + rows * bytes};
    }
  }
  return count;
}

}  // namespace lockstep::plan
