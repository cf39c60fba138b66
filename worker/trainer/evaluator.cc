#include "worker/trainer/evaluator.h"

#include "base/units.h"
#include "data/rows/packing.h"
#include "devices/thread_pool.h"
#include "job/batch_ids.h"

namespace lockstep {
namespace {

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
  return {step,
          {workload.model, workload.graph, workload.kernels, workload.device().upload(stored->dense()),
           loaded.batch_rows},
          evaluation::items_of(*stored),
          stored};
}

Evaluator::Measured measure_held_out(const Workload& workload, const Evaluator::Loaded& loaded,
                                     PullAnswers answers,
                                     std::shared_ptr<const Evaluator::StepWeights> weights,
                                     storage::Files& files) {
  const message::Score& request = loaded.request;
  const std::optional<std::size_t> item_table = workload.graph->item_table;
  const std::vector<RowSet> rows = answered_rows(workload, answers);
  if (!weights) {
    weights = std::make_shared<const Evaluator::StepWeights>(
        request.from_checkpoint
            ? weights_of_checkpoint(workload, loaded, files)
            : Evaluator::StepWeights{request.step,
                                     {workload.model, workload.graph, workload.kernels,
                                      gathered_dense(workload, answers), loaded.batch_rows},
                                     item_table ? rows[*item_table] : RowSet()});
  }
  const evaluation::FindRow find =
      weights->stored ? evaluation::rows_of(*weights->stored) : [&](std::size_t table, std::uint64_t id) {
        return (table == item_table ? weights->items : rows[table]).find(id);
      };
  const evaluation::MetricsTally tally = evaluation::tally_for(workload.model, request.from_training);
  std::vector<evaluation::BatchSums> sums(loaded.batches.size());
  parallel_for(sums.size(), [&](std::size_t i) {
    sums[i] = weights->scorer.measure(loaded.batches[i], find, weights->items, tally);
  });
  const std::string bytes = data::rows::packed(sums);
  return {{request.generation, request.step, request.first,
           Array<std::uint8_t>(Bytes::copy_of(bytes.data(), bytes.size()))},
          weights};
}

}  // namespace

Evaluator::Evaluator(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                     std::shared_ptr<const Workload> workload, Outbox outbox)
    : Actor(runtime, std::move(supervisor)),
      engine_(engine),
      workload_(std::move(workload)),
      outbox_(std::move(outbox)) {}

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
        .tables_only = has_weights(),
        .to_score = true,
        .whole_table = item_table && !has_weights() ? static_cast<std::uint32_t>(*item_table + 1) : 0};
    for (std::size_t t = 0; t < tables.size(); ++t)
      pull.ids.push_back(t == item_table ? Array<std::uint64_t>()
                                         : loaded_->ids[tables[t].source].ids_of(owner));
    outbox_.to_member(owner, std::move(pull));
  }
}

void Evaluator::on(message::Pulled answer) {
  if (!loaded_ || answer.step != loaded_->request.step) return;
  const std::vector<TableSpec>& tables = workload_->layout().tables;
  bool fits = answer.owner < workload_->placement.owners() &&
              (has_weights() || has_dense_runs(*workload_, answer)) && answer.ids.size() == tables.size() &&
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
           weights = weights_, &files = runtime().files()]() mutable {
            return measure_held_out(*workload, loaded, std::move(answers), std::move(weights), files);
          });
}

void Evaluator::on(Measured measured) {
  weights_ = std::move(measured.weights);
  outbox_.to_coordinator(std::move(measured.scored));
}

}  // namespace lockstep
