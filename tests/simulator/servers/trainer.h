#pragma once

#include "tests/simulator/servers/client.h"

namespace lockstep::sim::servers {

// The client that has one lane. It takes each trained tensor from its present step to the last. Meanwhile it
// pushes to its rows of the shared counter, and to a counter of its own, which it creates and drops.
class Trainer final : public Client {
 public:
  struct Settings {
    std::uint64_t number = 0;  // No two trainers have the same.
    std::uint32_t lane = 0;
    bool is_successor = false;  // Servers may still have the pushes of one that had its lane.
    Task on_step;
    // Its process should end: with all its work done, or as an uncaught error would end it.
    std::function<void(bool finished)> on_exit;
  };

  Trainer(World& world, Process& process, const Scenario& scenario, Audit& audit, Settings settings);

  // The audit's name for a trainer's rows of the shared counter.
  static std::string shared_counter_of(std::uint64_t number);

 private:
  struct Counter {
    std::string name;
    TensorSpec spec;
    Ids ids;
  };

  void on_view() override;
  void on_error(const Status& /*status*/) override { settings_.on_exit(false); }

  void take_up(const TensorSpec& spec);
  void train(const TensorSpec& spec, std::uint64_t step);
  void count(const Counter& counter, std::uint64_t rounds, const Task& then);
  void use_own_counter();
  void use_own_table();
  void replace_rows(const TensorSpec& spec, std::uint64_t rounds);
  void drop_and_finish(const TensorSpec& spec);
  void finish_a_task();

  Settings settings_;
  bool begun_ = false;
  std::size_t tasks_left_ = 0;
};

}  // namespace lockstep::sim::servers
