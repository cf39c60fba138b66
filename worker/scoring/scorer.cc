#include "worker/scoring/scorer.h"

#include <algorithm>

#include "base/numeric/elementary.h"
#include "base/units.h"
#include "job/batch_ids.h"
#include "ops/model/cached_program.h"
#include "ops/model/compile.h"

namespace lockstep::evaluation {

ReadRows rows_of(const StoredModel& model, model_file::IdFilter* missing) {
  return [&model, missing](std::size_t table, std::span<const std::uint64_t> ids, float* rows) {
    model.tables[table].read(ids, rows, missing);
  };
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

DenseWeights dense_weights_of(const model_file::StoredWeights& model, bool streams, Device& device) {
  if (!streams) return {device.upload(model.dense())};
  return {{}, [runs = model.dense_runs, &device](const Parameter& parameter) {
            return device.upload(model_file::values_of(parameter, runs));
          }};
}

void run_leg(Pass& pass, const Leg& leg, const WeightLayout& layout, const DenseWeights& weights) {
  std::vector<Array<float>> read(leg.reads.size());
  std::ranges::transform(leg.reads, read.begin(),
                         [&](std::size_t number) { return weights.of(layout.parameters[number]); });
  pass.run(leg, read);
}

Scorer::Scorer(ModelSpec model, std::shared_ptr<const ModelGraph> graph, std::shared_ptr<Kernels> kernels,
               DenseWeights dense, std::size_t batch_rows)
    : model_(std::move(model)),
      graph_(std::move(graph)),
      kernels_(std::move(kernels)),
      batch_rows_(batch_rows),
      program_(cached_program(model_.to_json(), graph_, kernels_, batch_rows_,
                              graph_->token_loss ? Purpose::kMeasuring : Purpose::kPrediction)),
      dense_(std::move(dense)),
      loaded_(graph_->streams ? Program::Weights() : program_->load(dense_.flat)) {}

std::size_t Scorer::width_of(Columns columns) const {
  if (graph_->token_loss) return 1;
  std::size_t width = graph_->outputs();
  for (const ModelGraph::Output& output : graph_->named_outputs)
    width += columns == Columns::kAll ? output.width : 0;
  return width;
}

void Scorer::run_legs(Scoring& scoring) const {
  for (const Leg& leg : program_->legs()) run_leg(scoring.pass(), leg, graph_->weights, dense_);
}

Array<float> Scorer::score(const Batch& batch, const ReadRows& read_rows, Columns columns) const {
  Scoring scoring(*this, batch, read_rows);
  run_legs(scoring);
  return scoring.scores(columns);
}

BatchSums Scorer::measure(const Batch& batch, const ReadRows& read_rows, const RankedItems& items,
                          const MetricsTally& tally) const {
  Scoring scoring(*this, batch, read_rows);
  run_legs(scoring);
  return scoring.sums(items, tally);
}

Scorer::Scoring::Scoring(const Scorer& scorer, const Batch& batch, const ReadRows& read_rows)
    : scorer_(scorer),
      lane_{batch, 1, scorer.program_->lane_rows_for(batch.size)},
      floats_(lane_, scorer.model_.schema, *scorer.graph_, scorer.kernels_->device()),
      feed_(floats_.feed()),
      pass_(*scorer.program_, feed_, 0, 1, scorer.loaded_) {
  const WeightLayout& layout = scorer.graph_->weights;
  Device& device = scorer.kernels_->device();
  static const tables::Placement kOneOwner(1, 0);
  std::vector<tables::IdGroups> groups;
  groups.reserve(layout.sources.size());
  held_.reserve(layout.sources.size() + layout.tables.size());
  feed_.tables.reserve(layout.tables.size());
  for (const IdSource& source : layout.sources) {
    tables::IdGroups& ids =
        groups.emplace_back(tables::distinct_ids(ids_of(lane_, source).span(), kOneOwner));
    ids.index = device.upload(ids.index);
    held_.push_back(ids.index.bytes());
  }
  for (const TableSpec& table : layout.tables) {
    const tables::IdGroups& ids = groups[table.source];
    const auto found = Array<float>::allocate(ids.distinct.size() * table.width);
    read_rows(feed_.tables.size(), ids.distinct.span(), found.data());
    const Array<float> rows = device.upload(found);
    held_.push_back(rows.bytes());
    feed_.tables.push_back({packed_matrix(rows.data(), ids.distinct.size(), table.width), ids.index.data()});
  }
}

Array<float> Scorer::Scoring::scores(Columns columns) const {
  Device& device = scorer_.kernels_->device();
  const std::size_t samples = lane_.batch.size;
  const std::size_t width = scorer_.width_of(columns);
  const auto on_device = device.allocate<float>(samples * width);
  pass_.copy_results(packed_matrix(on_device.data(), samples, width));
  Array<float> scores = device.download(on_device);
  if (const double rate = scorer_.model_.negative_rate; rate != 1) {
    const auto shift = static_cast<float>(numeric::log(rate));
    for (std::size_t r = 0; r < samples; ++r) scores[r * width] += shift;  // The task is binary.
  }
  return scores;
}

BatchSums Scorer::Scoring::sums(const RankedItems& items, const MetricsTally& tally) const {
  const ModelGraph& graph = *scorer_.graph_;
  const Batch& batch = lane_.batch;
  const Array<float> floats = scores(Columns::kScores);
  if (graph.token_loss) return tally.measure_tokens(floats.span(), batch.labels.span());
  const ConstMatrix rows = packed_matrix(floats.data(), batch.size, graph.outputs());
  if (graph.item_table)
    return MetricsTally::measure(rank_next_items(*scorer_.kernels_, items, rows, batch), items.set.size());
  return tally.measure(rows, batch.labels.span(), batch.weights.span(), batch.groups.span());
}

}  // namespace lockstep::evaluation
