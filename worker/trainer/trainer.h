#pragma once

#include <map>
#include <memory>

#include "actors/actor.h"
#include "worker/engine.h"
#include "worker/trainer/exchange.h"
#include "worker/trainer/lane_work.h"
#include "worker/trainer/outbox.h"

namespace lockstep {

// The actor that computes lanes: it reads ahead, pulls, runs the program, and pushes.
class Trainer : public Actor<Trainer> {
 public:
  struct Loaded {
    std::shared_ptr<const LaneWork> work;
  };
  struct Computed {
    std::uint64_t step = 0;
    LaneWork::Outcome outcome;
  };
  // Before the first Assign: dense gradients go here, and dense weights come from there.
  struct UseExchange {
    Address<Exchange::Computed> exchange;
  };

  // Only for the account of its time: the worker has all of a step's pushes, or has applied its commit.
  struct Gathered {};
  struct Applied {};

  Trainer(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
          std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> state, std::uint64_t step,
          Outbox outbox);

  // Its lanes stop too, so that neither the next generation nor the worker's exit waits for them.
  ~Trainer();

  void on(UseExchange use) { exchange_ = std::move(use.exchange); }
  void on(const message::Assign& assign);
  void on(const message::Commit& commit);
  void on(Loaded loaded);
  void on(message::Pulled answer);
  void on(DenseFloats weights);
  // From its own compute.
  void on(message::Push push) const;
  void on(Computed computed);
  void on(Gathered);
  void on(Applied);

  message::Wait wait() const;
  const message::Pace& pace() const { return pace_; }
  const message::Spent& spent() const { return spent_; }

 private:
  // A step from the time that it is read until it is pushed.
  struct Step {
    std::shared_ptr<const LaneWork> work;  // Once it is read.
    bool pulled = false;
    bool computing = false;
    PullAnswers answers;
    Array<float> dense;  // From the exchange.
  };

  // Call it before whatever may change what the worker is doing.
  void account();
  LaneWork::Route route() const;
  void load_ahead();
  void compute_if_ready(Step& step);
  // The pulls that are due ride on these pushes where they can.
  void pull_ahead(std::span<message::Push> pushes = {});

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  std::shared_ptr<ShardState> state_;  // Only for resident steps.
  Outbox outbox_;
  std::shared_ptr<WeightStream> stream_;
  Address<Exchange::Computed> exchange_;
  std::map<std::uint64_t, LaneSpan> assigned_;  // By first step.
  std::uint64_t committed_;
  std::uint64_t next_to_load_;
  std::map<std::uint64_t, Step> steps_;
  std::size_t computing_ = 0;
  Moment computing_since_;
  message::Pace pace_;

  std::uint64_t gathered_;
  std::uint64_t applied_;
  Moment accounted_until_;
  message::Spent spending_;
  message::Spent spent_;
};

}  // namespace lockstep
