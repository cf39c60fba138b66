#include "worker/trainer/evaluator.h"

#include <deque>

#include "base/units.h"
#include "data/rows/packing.h"
#include "devices/thread_pool.h"
#include "job/batch_ids.h"

namespace lockstep {
namespace {

using evaluation::Scorer;

Evaluator::Loaded load_held_out(const Workload& workload, const message::Score& request) {
  const std::shared_ptr<const Samples> samples = open_samples(request.samples);
  expect(request.first <= samples->size() && request.count <= samples->size() - request.first,
         "samples to score that do not exist");
  const std::size_t rows = evaluation::scoring_rows(*workload.graph, workload.model.schema);
  Evaluator::Loaded loaded{request, rows, std::vector<Batch>(ceil_div(request.count, rows))};
  parallel_blocks(request.count, rows, [&](std::size_t begin, std::size_t end) {
    loaded.batches[begin / rows] = read_run(*samples, request.first + begin, end - begin);
  });
  if (request.from_checkpoint) return loaded;
  for (const IdSource& source : workload.layout().sources) {
    std::vector<std::uint64_t> all;
    for (const Batch& batch : loaded.batches)
      std::ranges::copy(ids_of({batch, 1, rows}, source), std::back_inserter(all));
    loaded.ids.push_back(tables::distinct_ids(all, workload.placement));
  }
  return loaded;
}

// By table.
std::vector<RowSet> answered_rows(const Workload& workload, const PullAnswers& answers) {
  std::vector<RowSet> sets(answers.empty() ? 0 : workload.layout().tables.size());
  for (std::size_t t = 0; t < sets.size(); ++t) {
    std::vector<TableRows> parts;
    for (const auto& [owner, answer] : answers) parts.push_back({answer.ids[t], answer.rows[t]});
    sets[t] = RowSet(parts, workload.layout().tables[t].width);
  }
  return sets;
}

Evaluator::StepWeights weights_of_checkpoint(const Workload& workload, const Evaluator::Loaded& loaded,
                                             storage::Files& files) {
  const std::uint64_t step = loaded.request.step;
  const auto stored = std::make_shared<const StoredModel>(
      model_of(files, checkpoint::CheckpointDir(files, workload.job.output.dir).read(step)));
  return {
      step,
      {workload.model, workload.graph, workload.kernels,
       evaluation::dense_weights_of(*stored, workload.graph->streams, workload.device()), loaded.batch_rows},
      {evaluation::items_of(*stored), workload.device()},
      stored};
}

// One request, from the moment that its table rows are here.
class Measuring {
 public:
  // So many batches share each fetch of streamed weights.
  static constexpr std::size_t kRoundBatches = 4;

  Measuring(std::shared_ptr<const Workload> workload, Evaluator::Loaded loaded, PullAnswers answers,
            std::shared_ptr<const Evaluator::StepWeights> weights, storage::Files& files)
      : workload_(std::move(workload)),
        loaded_(std::move(loaded)),
        rows_(answered_rows(*workload_, answers)),
        weights_(weights ? std::move(weights)
                         : std::make_shared<const Evaluator::StepWeights>(weights_for(answers, files))),
        tally_(evaluation::tally_for(workload_->model, loaded_.request.from_training)),
        sums_(loaded_.batches.size()) {}

  bool must_stream() const { return workload_->graph->streams && !weights_->stored; }
  const Scorer& scorer() const { return weights_->scorer; }
  std::size_t rounds() const { return ceil_div(sums_.size(), kRoundBatches); }

  void measure_all() {
    parallel_for(sums_.size(), [&](std::size_t i) {
      sums_[i] = scorer().measure(loaded_.batches[i], row_reader(), weights_->items, tally_);
    });
  }

  void run_leg(std::size_t round, const Leg& leg, std::span<const Array<float>> weights) {
    const std::size_t first = round * kRoundBatches;
    for (std::size_t i = first + scorings_.size(); i < std::min(first + kRoundBatches, sums_.size()); ++i)
      scorings_.emplace_back(scorer(), loaded_.batches[i], row_reader());
    parallel_for(scorings_.size(), [&](std::size_t i) { scorings_[i].pass().run(leg, weights); });
    if (&leg != &scorer().program()->legs().back()) return;
    for (std::size_t i = 0; i < scorings_.size(); ++i)
      sums_[first + i] = scorings_[i].sums(weights_->items, tally_);
    scorings_.clear();
  }

  Evaluator::Measured result() const {
    const message::Score& request = loaded_.request;
    const std::string bytes = data::rows::packed(sums_);
    return {{request.generation, request.step, request.first,
             Array<std::uint8_t>(Bytes::copy_of(bytes.data(), bytes.size()))},
            weights_};
  }

 private:
  Evaluator::StepWeights weights_for(PullAnswers& answers, storage::Files& files) const {
    const Workload& workload = *workload_;
    if (loaded_.request.from_checkpoint) return weights_of_checkpoint(workload, loaded_, files);
    const std::optional<std::size_t> item_table = workload.graph->item_table;
    return {loaded_.request.step,
            {workload.model,
             workload.graph,
             workload.kernels,
             {workload.graph->streams ? Array<float>() : gathered_dense(workload, answers)},
             loaded_.batch_rows},
            {item_table ? rows_[*item_table] : RowSet(), workload.device()}};
  }

  evaluation::ReadRows row_reader() const {
    if (weights_->stored) return evaluation::rows_of(*weights_->stored);
    return [this](std::size_t table, std::span<const std::uint64_t> ids, float* rows) {
      const RowSet& known = table == workload_->graph->item_table ? weights_->items.set : rows_[table];
      const std::size_t width = workload_->graph->weights.tables[table].width;
      std::fill_n(rows, ids.size() * width, 0);
      for (std::size_t at = 0; at < ids.size(); ++at) {
        if (const float* row = known.find(ids[at])) std::copy_n(row, width, rows + at * width);
      }
    };
  }

  std::shared_ptr<const Workload> workload_;
  Evaluator::Loaded loaded_;
  std::vector<RowSet> rows_;
  std::shared_ptr<const Evaluator::StepWeights> weights_;
  evaluation::MetricsTally tally_;
  std::vector<evaluation::BatchSums> sums_;
  std::deque<Scorer::Scoring> scorings_;  // Of the round that is under way.
};

}  // namespace

Evaluator::Evaluator(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                     std::shared_ptr<const Workload> workload, Outbox outbox)
    : Actor(runtime, supervisor),
      engine_(engine),
      workload_(std::move(workload)),
      outbox_(std::move(outbox)),
      stream_(std::make_shared<WeightStream>(runtime, std::move(supervisor), engine, workload_, outbox_)) {}

void Evaluator::on(message::Score request) {
  if (weights_ && weights_->step != request.step) weights_.reset();
  offload(engine_.loading(),
          [workload = workload_, request = std::move(request)] { return load_held_out(*workload, request); });
}

void Evaluator::on(Loaded loaded) {
  expect(!loaded_, "samples to score while others were being scored");
  if (loaded.request.from_checkpoint) return measure(std::move(loaded));
  const std::vector<TableSpec>& tables = workload_->layout().tables;
  const std::optional<std::size_t> item_table = workload_->graph->item_table;
  loaded_ = std::move(loaded);
  for (std::uint32_t owner = 0; owner < workload_->placement.owners(); ++owner) {
    message::Pull pull{
        .generation = workload_->generation,
        .step = loaded_->request.step,
        .asker = workload_->rank,
        .tables_only = !pulls_dense(),
        .to_score = true,
        .whole_table = item_table && !has_weights() ? static_cast<std::uint32_t>(*item_table + 1) : 0};
    for (std::size_t t = 0; t < tables.size(); ++t)
      pull.ids.push_back(t == item_table ? Array<std::uint64_t>()
                                         : loaded_->ids[tables[t].source].ids_of(owner));
    outbox_.to_member(owner, std::move(pull));
  }
}

void Evaluator::on(message::Pulled answer) {
  if (answer.is_part) return stream_->tell(std::move(answer));
  if (!loaded_ || answer.step != loaded_->request.step) return;
  const std::vector<TableSpec>& tables = workload_->layout().tables;
  bool fits = answer.owner < workload_->placement.owners() &&
              (!pulls_dense() || has_dense_runs(*workload_, answer)) && answer.ids.size() == tables.size() &&
              answer.rows.size() == tables.size();
  for (std::size_t t = 0; fits && t < tables.size(); ++t)
    fits = answer.rows[t].size() == answer.ids[t].size() * tables[t].width;
  expect(fits, "weights of the wrong size");
  const std::uint32_t owner = answer.owner;
  answers_.emplace(owner, std::move(answer));
  if (answers_.size() < workload_->placement.owners()) return;
  measure(std::move(*loaded_));
  loaded_.reset();
}

void Evaluator::measure(Loaded loaded) {
  offload(engine_.computing(),
          [workload = workload_, loaded = std::move(loaded), answers = std::exchange(answers_, {}),
           weights = weights_, &files = runtime().files(), stream = stream_->address<StreamedWork>(),
           done = address<Measured>()]() mutable {
            const message::Pull pull{.generation = workload->generation,
                                     .step = loaded.request.step,
                                     .asker = workload->rank,
                                     .to_score = true};
            const auto measuring = std::make_shared<Measuring>(workload, std::move(loaded),
                                                               std::move(answers), std::move(weights), files);
            const Task finish = [measuring, done] { done(measuring->result()); };
            if (measuring->must_stream())
              return stream({pull, measuring->scorer().program(), measuring->rounds(),
                             std::bind_front(&Measuring::run_leg, measuring), finish});
            measuring->measure_all();
            finish();
          });
}

void Evaluator::on(Measured measured) {
  weights_ = std::move(measured.weights);
  outbox_.to_coordinator(std::move(measured.scored));
}

}  // namespace lockstep
