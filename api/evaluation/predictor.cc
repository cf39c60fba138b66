#include "api/evaluation/predictor.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/evaluation/unseen_ids.h"
#include "api/output/run_files.h"
#include "base/numeric/elementary.h"
#include "devices/thread_pool.h"
#include "ops/model/cached_program.h"
#include "ops/model/compile.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/batch_feed.h"

namespace lockstep::evaluation {
namespace {

// Every batch is padded to one height, set by the model, so a sample's score does not depend on its
// neighbours.
std::size_t batch_rows_for(const ModelGraph& graph, const Schema& schema) {
  constexpr std::size_t kPositions = 512;
  if (schema.context > 0) return ceil_div(kPositions, schema.context);
  constexpr std::size_t kWorkspaceFloats = std::size_t{1} << 24;
  return std::clamp<std::size_t>(kWorkspaceFloats / compile(graph, {Purpose::kPrediction}).lanes.floats, 16,
                                 1024) /
         16 * 16;
}

// One for all predictors, so that those of one model share a program.
const std::shared_ptr<Kernels>& predicting_kernels() {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  return kernels;
}

}  // namespace

Predictor::Predictor(StoredModel model, Use use)
    : model_(std::move(model)),
      kernels_(predicting_kernels()),
      batch_rows_(use == Use::kOneAtATime ? 1 : batch_rows_for(*model_.graph, schema())),
      program_(
          cached_program(model_.spec.to_json(), model_.graph, kernels_, batch_rows_, Purpose::kPrediction)),
      weights_(program_->load(model_.dense())) {}

std::size_t Predictor::width_of(Columns columns) const {
  std::size_t width = model_.graph->outputs();
  for (const ModelGraph::Output& output : model_.graph->named_outputs)
    width += columns == Columns::kAll ? output.width : 0;
  return width;
}

Array<float> Predictor::score_batch(const Batch& batch, Columns columns) const {
  const WeightLayout& layout = model_.graph->weights;
  const BatchFeed floats(batch, schema(), layout, batch_rows_, kernels_->device());
  Feed feed = floats.feed();
  std::vector<tables::IdGroups> groups;
  groups.reserve(layout.sources.size());
  for (const IdSource& source : layout.sources)
    groups.push_back(tables::distinct_ids(ids_of(batch, source).span(), tables::Placement(1, 0)));
  std::vector<Array<float>> rows;
  for (const model_file::StoredTable& table : model_.tables) {
    const tables::IdGroups& ids = groups[layout.tables[rows.size()].source];
    rows.push_back(Array<float>::filled(ids.distinct.size() * table.width(), 0));
    const Matrix found = packed_matrix(rows.back().data(), ids.distinct.size(), table.width());
    for (std::size_t r = 0; r < found.rows; ++r) {
      if (const float* row = table.find(ids.distinct[r])) std::copy_n(row, table.width(), found.row(r));
    }
    feed.tables.push_back({found, ids.index.data()});
  }
  const std::size_t width = width_of(columns);
  auto scores = Array<float>::allocate(batch.size * width);
  program_->predict(weights_, feed, packed_matrix(scores.data(), batch.size, width));
  if (model_.spec.negative_rate != 1) {
    const auto shift = static_cast<float>(numeric::log(model_.spec.negative_rate));
    for (std::size_t r = 0; r < batch.size; ++r) scores[r * width] += shift;  // The task is binary.
  }
  return scores;
}

void Predictor::score(const Samples& samples, const std::function<void(ConstMatrix, const Batch&)>& take,
                      Columns columns) const {
  const std::size_t wave = 8 * available_cores() * batch_rows_;
  for (std::uint64_t first = 0; first < samples.size(); first += wave) {
    const std::size_t count = std::min<std::uint64_t>(wave, samples.size() - first);
    std::vector<std::pair<Batch, Array<float>>> scored(ceil_div(count, batch_rows_));
    parallel_blocks(count, batch_rows_, [&](std::size_t begin, std::size_t end) {
      std::vector<std::uint64_t> numbers(end - begin);
      std::iota(numbers.begin(), numbers.end(), first + begin);
      auto& [batch, scores] = scored[begin / batch_rows_];
      batch = samples.read(numbers);
      scores = score_batch(batch, columns);
    });
    for (const auto& [batch, scores] : scored)
      take(packed_matrix(scores.data(), batch.size, width_of(columns)), batch);
  }
}

std::vector<double> Predictor::answers(const Samples& samples) const {
  std::vector<double> all;
  score(samples, [&](ConstMatrix scores, const Batch& /*batch*/) {
    for (std::size_t r = 0; r < scores.rows; ++r)
      append_answers(schema(), {scores.row(r), scores.width}, all);
  });
  return all;
}

Metrics Predictor::evaluate(const Samples& samples, Source source,
                            const std::function<void()>& now_and_then) const {
  const double rate = model_.spec.negative_rate;
  MetricsTally tally(schema(), {rate, source == Source::kTrainingData ? rate : 1});
  score(samples, [&](ConstMatrix scores, const Batch& batch) {
    if (now_and_then) now_and_then();
    tally.add(scores, batch.labels.span(), batch.weights.span(), batch.groups.span());
  });
  return tally.finish();
}

Metrics Predictor::test(const Samples& samples, Source source) const {
  Metrics metrics = evaluate(samples, source);
  UnseenIds unseen(model_);
  unseen.add(samples);
  metrics.unseen = unseen.shares();
  return metrics;
}

Predictor open_predictor(const std::string& run, const std::vector<Override>& reading) {
  StoredModel model = read_model_file(storage::real_files(), output::model_path(run));
  override_reading(model.spec.schema, reading);
  return Predictor(std::move(model));
}

std::vector<std::string> columns_read(const Schema& schema) {
  std::vector<std::string> names(schema.numbers.size());
  std::ranges::transform(schema.numbers, names.begin(), &NumberColumn::name);
  names.insert(names.end(), schema.categories.begin(), schema.categories.end());
  std::ranges::transform(schema.bags, std::back_inserter(names), &BagColumn::name);
  return names;
}

void refuse_model_of_text(const Schema& schema, const std::string& run) {
  if (schema.format != InputKind::kText) return;
  throw bad_input({run}, "this is a model of text, which has no rows to predict",
                  "use lockstep generate to continue a text, or lockstep eval to measure one");
}

}  // namespace lockstep::evaluation
