#pragma once

#include <functional>
#include <string>

#include "api/evaluation/scores.h"
#include "data/samples.h"
#include "job/job.h"
#include "job/stored_model.h"
#include "ops/model/program.h"

namespace lockstep::evaluation {

// A trained model, ready to score samples on the CPU. An id that training never saw has a row of zeros, and
// the scores are corrected for the negatives that the training data left out.
class Predictor {
 public:
  enum class Use : std::uint8_t { kManySamples, kOneAtATime };
  // Samples that were set aside from the training data lack the same share of negatives.
  enum class Source : std::uint8_t { kOwnFiles, kTrainingData };
  // What a sample's row holds: its scores, or those and then the model's named outputs.
  enum class Columns : std::uint8_t { kScores, kAll };

  explicit Predictor(StoredModel model, Use use = Use::kManySamples);
  explicit Predictor(const std::string& model_file, Use use = Use::kManySamples)
      : Predictor(read_model_file(storage::real_files(), model_file), use) {}

  const StoredModel& model() const { return model_; }
  const Schema& schema() const { return model_.spec.schema; }

  // Scores on every core, and hands over the results in order, a piece at a time.
  void score(const Samples& samples, const std::function<void(ConstMatrix scores, const Batch& batch)>& take,
             Columns columns = Columns::kScores) const;
  // As append_answers() gives them, for each sample.
  std::vector<double> answers(const Samples& samples) const;
  // `now_and_then` may throw.
  Metrics evaluate(const Samples& samples, Source source = Source::kOwnFiles,
                   const std::function<void()>& now_and_then = {}) const;
  // The same, with the shares of unseen ids.
  Metrics test(const Samples& samples, Source source = Source::kOwnFiles) const;
  // Of no more samples than score() hands over at once; of one, for kOneAtATime.
  Array<float> score_batch(const Batch& batch, Columns columns = Columns::kScores) const;

 private:
  std::size_t width_of(Columns columns) const;

  StoredModel model_;
  std::shared_ptr<Kernels> kernels_;
  std::size_t batch_rows_;
  std::shared_ptr<const Program> program_;
  Program::Weights weights_;
};

// From a run's folder, an export's or a model file. `reading` has keys of [data] that say how to read new
// rows.
Predictor open_predictor(const std::string& run, const std::vector<Override>& reading);

// The numbers, then the categories, then the bags.
std::vector<std::string> columns_read(const Schema& schema);
// It has no rows to predict.
void refuse_model_of_text(const Schema& schema, const std::string& run);

}  // namespace lockstep::evaluation
