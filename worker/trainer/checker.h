#pragma once

#include <map>
#include <memory>

#include "actors/actor.h"
#include "worker/engine.h"
#include "worker/trainer/lane_work.h"
#include "worker/trainer/outbox.h"

namespace lockstep {

// The actor that computes some lanes of a step again, and reports their digest. It takes one request at a
// time. Every worker has one, and so does a coordinator that has to settle a dispute.
class Checker : public Actor<Checker> {
 public:
  // From its own offloaded work.
  struct Loaded {
    std::shared_ptr<const LaneWork> work;
  };

  Checker(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
          std::shared_ptr<const Workload> workload, Outbox outbox);

  void on(const message::Recompute& request);
  void on(Loaded loaded);
  void on(message::Pulled answer);
  void on(const message::Recomputed& result) const { outbox_.to_coordinator(result); }

  message::Wait wait() const {
    return work_ ? wait_for_weights(*workload_, work_->step(), answers_) : stream_->wait();
  }

 private:
  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  Outbox outbox_;
  std::shared_ptr<WeightStream> stream_;
  std::shared_ptr<const LaneWork> work_;  // While it waits for weights.
  PullAnswers answers_;
};

}  // namespace lockstep
