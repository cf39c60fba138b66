#include "worker/scoring/scorer.h"

#include <algorithm>

#include "base/numeric/elementary.h"
#include "base/units.h"
#include "job/batch_ids.h"
#include "ops/model/cached_program.h"
#include "ops/model/compile.h"
#include "store/tables/id_groups.h"
#include "worker/scoring/batch_feed.h"
#include "worker/scoring/item_ranking.h"

namespace lockstep::evaluation {

FindRow rows_of(const StoredModel& model) {
  return [&model](std::size_t table, std::uint64_t id) { return model.tables[table].find(id); };
}

RowSet items_of(const StoredModel& model) {
  if (!model.graph->item_table) return {};
  const model_file::StoredTable& table = model.tables[*model.graph->item_table];
  const TableRows all{Array<std::uint64_t>::allocate(table.size()),
                      Array<float>::allocate(table.size() * table.width())};
  model_file::StoredTable::Reader(table).read(all.ids.span(), all.values.data());
  return {{&all, 1}, table.width()};
}

std::size_t scoring_rows(const ModelGraph& graph, const Schema& schema) {
  constexpr std::size_t kPositions = 512;
  if (schema.context > 0) return ceil_div(kPositions, schema.context);
  const std::size_t workspace_floats = std::size_t{1} << (graph.runs_lane_by_lane ? 22U : 24U);
  return std::clamp<std::size_t>(workspace_floats / compile(graph, {Purpose::kPrediction}).lanes.floats, 16,
                                 1024) /
         16 * 16;
}

Scorer::Scorer(ModelSpec model, std::shared_ptr<const ModelGraph> graph, std::shared_ptr<Kernels> kernels,
               Array<float> dense, std::size_t batch_rows)
    : model_(std::move(model)),
      graph_(std::move(graph)),
      kernels_(std::move(kernels)),
      batch_rows_(batch_rows),
      program_(cached_program(model_.to_json(), graph_, kernels_, batch_rows_, Purpose::kPrediction)),
      weights_(program_->load(std::move(dense))) {}

std::size_t Scorer::width_of(Columns columns) const {
  std::size_t width = graph_->outputs();
  for (const ModelGraph::Output& output : graph_->named_outputs)
    width += columns == Columns::kAll ? output.width : 0;
  return width;
}

Array<float> Scorer::score(const Batch& batch, const FindRow& find, Columns columns) const {
  const WeightLayout& layout = graph_->weights;
  Device& device = kernels_->device();
  const LaneBatch lane{batch, 1, batch_rows_};
  const BatchFeed floats(lane, model_.schema, *graph_, device);
  Feed feed = floats.feed();
  std::vector<tables::IdGroups> groups;
  for (const IdSource& source : layout.sources) {
    tables::IdGroups& ids =
        groups.emplace_back(tables::distinct_ids(ids_of(lane, source).span(), tables::Placement(1, 0)));
    ids.index = device.upload(ids.index);
  }
  std::vector<Array<float>> rows;
  for (const TableSpec& table : layout.tables) {
    const tables::IdGroups& ids = groups[table.source];
    const auto found = Array<float>::filled(ids.distinct.size() * table.width, 0);
    for (std::size_t r = 0; r < ids.distinct.size(); ++r) {
      if (const float* row = find(rows.size(), ids.distinct[r]))
        std::copy_n(row, table.width, &found[r * table.width]);
    }
    rows.push_back(device.upload(found));
    feed.tables.push_back(
        {packed_matrix(rows.back().data(), ids.distinct.size(), table.width), ids.index.data()});
  }

  const std::size_t width = width_of(columns);
  const auto on_device = device.allocate<float>(batch.size * width);
  program_->predict(weights_, feed, packed_matrix(on_device.data(), batch.size, width));
  Array<float> scores = device.download(on_device);
  if (model_.negative_rate != 1) {
    const auto shift = static_cast<float>(numeric::log(model_.negative_rate));
    for (std::size_t r = 0; r < batch.size; ++r) scores[r * width] += shift;  // The task is binary.
  }
  return scores;
}

BatchSums Scorer::measure(const Batch& batch, const FindRow& find, const RowSet& items,
                          const MetricsTally& tally) const {
  const Array<float> floats = score(batch, find);
  const ConstMatrix scores = packed_matrix(floats.data(), batch.size, graph_->outputs());
  if (graph_->item_table) return MetricsTally::measure(rank_next_items(items, scores, batch), items.size());
  return tally.measure(scores, batch.labels.span(), batch.weights.span(), batch.groups.span());
}

}  // namespace lockstep::evaluation
