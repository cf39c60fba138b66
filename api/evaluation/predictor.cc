#include "api/evaluation/predictor.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/evaluation/unseen_ids.h"
#include "api/output/run_files.h"
#include "base/text.h"
#include "data/schema/columns.h"
#include "job/hub/hub_model.h"
#include "job/streaming.h"

namespace lockstep::evaluation {
namespace {

// One for all predictors, so that those of one model share a program.
const std::shared_ptr<Kernels>& predicting_kernels() {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  return kernels;
}

Scorer scorer_of(const StoredModel& model, const std::shared_ptr<Kernels>& kernels) {
  const auto graph = std::make_shared<ModelGraph>(*model.graph);
  graph->streams = is_large(graph->weights, kernels->has_one_stream());
  return {model.spec, graph, kernels, dense_weights_of(model, graph->streams, kernels->device()),
          scoring_rows(*graph, model.spec.schema)};
}

}  // namespace

Predictor::Predictor(StoredModel model, const std::shared_ptr<Kernels>& kernels)
    : kernels_(kernels ? kernels : predicting_kernels()),
      model_(std::move(model)),
      scorer_(scorer_of(model_, kernels_)) {}

Array<float> Predictor::score_batch(const Batch& batch, Columns columns,
                                    model_file::IdFilter* missing) const {
  return scorer_.score(batch, rows_of(model_, missing), columns);
}

void Predictor::score(const Samples& samples, const std::function<void(ConstMatrix, const Batch&)>& take,
                      Columns columns) const {
  each_batch(
      samples, [&](const Batch& batch) { return std::pair(batch, score_batch(batch, columns)); },
      [&](const auto& scored) {
        const auto& [batch, scores] = scored;
        take(packed_matrix(scores.data(), batch.size, scorer_.width_of(columns)), batch);
      });
}

std::vector<double> Predictor::answers(const Samples& samples) const {
  std::vector<double> all;
  score(samples, [&](ConstMatrix scores, const Batch& /*batch*/) {
    for (std::size_t r = 0; r < scores.rows; ++r)
      append_answers(schema(), {scores.row(r), scores.width}, all);
  });
  return all;
}

Metrics Predictor::evaluate(const Samples& samples, Source source) const {
  MetricsTally tally = tally_for(model_.spec, source == Source::kTrainingData);
  const RankedItems items(items_of(model_), kernels_->device());
  each_batch(
      samples, [&](const Batch& batch) { return scorer_.measure(batch, rows_of(model_), items, tally); },
      [&](const BatchSums& sums) { tally.add(sums); });
  return tally.finish();
}

Metrics Predictor::test(const Samples& samples, Source source) const {
  Metrics metrics = evaluate(samples, source);
  metrics.unseen = unseen_shares(model_, samples);
  return metrics;
}

StoredModel open_model(const std::string& run, const std::vector<Override>& reading) {
  storage::Files& files = storage::real_files();
  StoredModel model = hub::is_hub_folder(files, run) ? hub::HubModel(files, run).stored()
                                                     : read_model_file(files, output::model_path(run));
  const std::size_t context = model.spec.schema.context;
  const std::size_t longest = model.spec.longest_text();
  override_reading(model.spec.schema, reading);
  if (model.spec.schema.context == context) return model;
  if (model.spec.schema.context <= longest) model.graph = model.spec.graph(0);
  if (model.spec.schema.context > longest || model.graph->weights.dense_size != model.layout.dense_size ||
      model.spec.longest_text() != longest)
    throw bad_input({run}, fmt::format("model.context does not fit this model, which has {}",
                                       counted(longest, "position")));
  return model;
}

std::vector<std::string> columns_read(const Schema& schema) {
  std::vector<std::string> names;
  for (const data::schema::Column& column : data::schema::model_columns(schema, false))
    names.push_back(column.name);
  return names;
}

void refuse_model_of_text(const Schema& schema, const std::string& run) {
  if (schema.format != InputKind::kText) return;
  throw bad_input({run}, "this is a model of text, which has no rows to predict",
                  "use lockstep generate to continue a text, or lockstep eval to measure one");
}

void refuse_model_of_events(const Schema& schema, const std::string& run) {
  if (!schema.events) return;
  throw bad_input({run}, "this is a model of the next item, which has no rows to predict",
                  "use recommend for each user's best items, or eval to measure it");
}

}  // namespace lockstep::evaluation
