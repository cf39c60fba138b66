#pragma once

#include <memory>
#include <optional>

#include "actors/actor.h"
#include "worker/engine.h"
#include "worker/scoring/scorer.h"
#include "worker/trainer/lane_work.h"
#include "worker/trainer/outbox.h"

namespace lockstep {

// The actor that measures held-out samples, one request at a time. It pulls the weights that they need from
// their owners, and keeps those that all requests of a step need until that step is committed.
class Evaluator : public Actor<Evaluator> {
 public:
  struct Forget {};

  // What every request of one step needs.
  struct StepWeights {
    std::uint64_t step = 0;
    evaluation::Scorer scorer;
    evaluation::RankedItems items;
    std::shared_ptr<const StoredModel> stored;  // Set if they are a checkpoint's.
  };

  // From its own offloaded work.
  struct Loaded {
    message::Score request;
    std::size_t batch_rows = 0;
    std::vector<Batch> batches;
    std::vector<tables::IdGroups> ids;  // By source.
  };
  struct Measured {
    message::Scored scored;
    std::shared_ptr<const StepWeights> weights;
  };

  Evaluator(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
            std::shared_ptr<const Workload> workload, Outbox outbox);

  void on(message::Score request);
  void on(Loaded loaded);
  void on(message::Pulled answer);
  void on(Measured measured);
  void on(Forget /*forget*/) { weights_.reset(); }

  bool has_weights() const { return weights_ != nullptr; }
  message::Wait wait() const {
    return loaded_ ? wait_for_weights(*workload_, loaded_->request.step, answers_) : stream_->wait();
  }

 private:
  bool pulls_dense() const { return !has_weights() && !workload_->graph->streams; }
  void measure(Loaded loaded);

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  Outbox outbox_;
  std::shared_ptr<WeightStream> stream_;
  std::shared_ptr<const StepWeights> weights_;
  std::optional<Loaded> loaded_;  // While it waits for weights.
  PullAnswers answers_;
};

}  // namespace lockstep
