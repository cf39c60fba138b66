#pragma once

#include "tests/simulator/servers/client.h"

namespace lockstep::sim::servers {

// The client that looks after a run. It creates the tensors, saves now and then, restores them after a loss,
// and at the end reads every counter. No fault strikes it.
class Operator final : public Client {
 public:
  // What it asks of whoever runs the trainers.
  class Crew {
   public:
    virtual ~Crew() = default;
    virtual void start_trainers() = 0;
    virtual void stop_trainers() = 0;
    virtual bool trainers_have_finished() const = 0;
    virtual std::uint64_t trainers_started() const = 0;
  };

  Operator(World& world, Process& process, const Scenario& scenario, Audit& audit, Crew& crew);

  // A trainer has made a step, or has finished.
  void on_step();
  bool is_done() const { return state_ == State::kDone; }
  using Client::routing;

 private:
  enum class State : std::uint8_t { kCreating, kTraining, kRestoring, kDone };

  void on_view() override { act(); }
  void on_error(const Status& status) override;

  // Begins whatever is due, unless it is busy.
  void act();
  // What to do once the thing in hand has succeeded: `then`, and the next thing.
  Task ending_in(Task then = [] {});
  void create();
  void restore();
  void sit_out_a_loss();
  void save();
  void read_counters();

  Crew& crew_;
  State state_ = State::kCreating;
  bool busy_ = false;
  bool has_a_save_ = false;
  bool save_is_due_ = false;
  bool load_is_due_ = false;
  unsigned saves_left_;
  unsigned loads_left_;
};

}  // namespace lockstep::sim::servers
