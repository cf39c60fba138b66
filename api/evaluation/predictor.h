#pragma once

#include <functional>
#include <string>

#include "base/units.h"
#include "data/samples.h"
#include "devices/thread_pool.h"
#include "job/evaluation/scores.h"
#include "job/job.h"
#include "job/stored_model.h"
#include "worker/scoring/scorer.h"

namespace lockstep::evaluation {

// A trained model, ready to score samples, with the same bits on any device. An id that training never saw
// has a row of zeros, and the scores are corrected for the negatives that the training data left out.
class Predictor {
 public:
  // Samples that were set aside from the training data lack the same share of negatives.
  enum class Source : std::uint8_t { kOwnFiles, kTrainingData };
  using Columns = Scorer::Columns;

  // Null kernels mean the CPU's.
  explicit Predictor(StoredModel model, const std::shared_ptr<Kernels>& kernels = nullptr);
  explicit Predictor(const std::string& model_file)
      : Predictor(read_model_file(storage::real_files(), model_file)) {}

  const StoredModel& model() const { return model_; }
  const Schema& schema() const { return model_.spec.schema; }

  // Has `work` turn each batch into a result on any core, and hands those to `take` in order.
  template <class Work, class Take>
  void each_batch(const Samples& samples, const Work& work, const Take& take) const {
    const std::size_t rows = scorer_.batch_rows();
    const std::size_t wave = 8 * available_cores() * rows;
    for (std::uint64_t first = 0; first < samples.size(); first += wave) {
      std::vector<decltype(work(Batch()))> results(
          ceil_div(std::min<std::uint64_t>(wave, samples.size() - first), rows));
      parallel_for(results.size(),
                   [&](std::size_t at) { results[at] = work(read_run(samples, first + at * rows, rows)); });
      for (const auto& result : results) take(result);
    }
  }
  // Scores on every core, and hands over the results in order, a piece at a time.
  void score(const Samples& samples, const std::function<void(ConstMatrix scores, const Batch& batch)>& take,
             Columns columns = Columns::kScores) const;
  // As append_answers() gives them, for each sample.
  std::vector<double> answers(const Samples& samples) const;
  Metrics evaluate(const Samples& samples, Source source = Source::kOwnFiles) const;
  // The same, with the shares of unseen ids.
  Metrics test(const Samples& samples, Source source = Source::kOwnFiles) const;
  // Of no more samples than score() hands over at once, which is batch_rows(). The ids that some table lacks
  // go into `missing`.
  Array<float> score_batch(const Batch& batch, Columns columns = Columns::kScores,
                           model_file::IdFilter* missing = nullptr) const;
  std::size_t batch_rows() const { return scorer_.batch_rows(); }

 private:
  std::shared_ptr<Kernels> kernels_;
  StoredModel model_;
  Scorer scorer_;
};

// From a run's folder, an export's, Hugging Face's, or a model file. `reading` has keys of [data] that say
// how to read new rows.
StoredModel open_model(const std::string& run, const std::vector<Override>& reading);

// The numbers, the categories, the bags, the vectors and the time.
std::vector<std::string> columns_read(const Schema& schema);
// It has no rows.
void refuse_model_of_text(const Schema& schema, const std::string& run);
// It answers for users, and not for rows.
void refuse_model_of_events(const Schema& schema, const std::string& run);

}  // namespace lockstep::evaluation
