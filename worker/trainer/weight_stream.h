#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "actors/actor.h"
#include "worker/engine.h"
#include "worker/trainer/outbox.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// Work that goes through a program's legs some number of times, and is handed the weights of each.
struct StreamedWork {
  message::Pull pull;  // The pulls of the weights are like it.
  std::shared_ptr<const Program> program;
  std::size_t rounds = 1;
  // Each of these is called on the computing queue, and in order.
  std::function<void(std::size_t round, const Leg& leg, std::span<const Array<float>> weights)> run;
  Task finish;
};

// The actor that takes such work through its legs. It fetches one leg's weights while the leg before runs,
// and lets go of them once their own has run. It takes one piece of work at a time.
class WeightStream : public Actor<WeightStream> {
 public:
  // From its own offloaded work.
  struct Placed {
    std::size_t turn = 0;
  };
  struct Ran {};

  WeightStream(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
               std::shared_ptr<const Workload> workload, Outbox outbox);

  void on(StreamedWork work);
  void on(message::Pulled answer);
  void on(Placed placed);
  void on(Ran);

  message::Wait wait() const;

 private:
  // Some of one parameter, which one owner has.
  struct Part {
    std::uint32_t owner = 0;
    std::size_t read = 0;  // Its parameter's place among those of the leg.
    std::size_t size = 0;
  };

  // One leg of one round.
  struct Turn {
    std::map<std::size_t, Part> awaited;  // By their first weights.
    std::size_t unplaced = 0;
    std::shared_ptr<std::vector<Array<float>>> weights;  // Only the queues touch them.
  };

  const Leg& leg_of(std::size_t turn) const;
  void fetch(std::size_t turn);
  void go_on();

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  Outbox outbox_;
  std::shared_ptr<const StreamedWork> work_;
  std::size_t finished_ = 0;  // Turns.
  std::deque<Turn> turns_;    // Those after them that are in hand.
  bool is_running_ = false;
};

}  // namespace lockstep
