#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "replication/replica.h"
#include "worker/activity_monitor.h"
#include "worker/trainer/checker.h"
#include "worker/trainer/evaluator.h"
#include "worker/trainer/owner.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

// The actor that is one worker to the outside. It keeps its shard from one generation to the next, and
// supervises the actors that train in each.
class Worker final : public Actor<Worker>, private replication::Replica::Service {
 public:
  struct Settings {
    std::string name;
    std::string coordinator;
    std::string listen;
    std::string host;
    // How long it tries to get back to a coordinator that it has lost, with its shard in hand.
    Duration patience = std::chrono::seconds(60);
    // Counted from 1. A profiler records from the commit before this step to the step's own.
    std::uint64_t profiled_step = 0;
    std::vector<std::string> classes = {};  // As its Hello has them.
  };

  struct Join {};
  // Leave, once its slots are safe elsewhere.
  struct Drain {};
  // With no error, the coordinator let it go.
  struct Left {
    std::optional<Error> error;
  };

  // From its own offloaded work.
  struct Prepared {
    message::Start start;
    std::shared_ptr<const Workload> workload;
    std::shared_ptr<ShardState> state;
    message::Ready ready;  // To send once it has its slots.
  };

  Worker(Runtime& runtime, Network& network, Engine& engine, Settings settings,
         const Address<Left>& on_leaving);

  void on(Join);
  void on(Drain /*drain*/) { replica_.drain(); }
  void on(NetworkEvent event);
  void on(Prepared prepared);
  void on(message::Fenced fenced) { replica_.report(std::move(fenced)); }
  void on(message::Activated activated) { replica_.activated(activated.generation); }
  void on(const message::PeerLost& lost) { replica_.send_to_coordinator(lost); }
  void on(const message::Failed& failed);

 private:
  // From a Start to the next Fence. A member that only hands its slots over has none of them.
  struct StepActors {
    std::shared_ptr<const Workload> workload;
    std::shared_ptr<Trainer> trainer;
    std::shared_ptr<Checker> checker;
    std::shared_ptr<Evaluator> evaluator;
    std::shared_ptr<Reducer> reducer;
    std::shared_ptr<Owner> owner;
    std::shared_ptr<Exchange> exchange;  // Only if the members use NCCL.
  };

  message::Hello hello() override;
  message::Heartbeat heartbeat() override;
  void on_fence(message::Generation last) override;
  void on_start(message::Start start) override;
  void on_activate() override;
  void from_coordinator(Message message) override;
  void on_dismissed(const message::Dismiss& dismiss) override;
  void on_coordinator_lost(const Disconnected& end) override;

  void from_member(Message message, bool local);
  // An error in `work` fails the generation, and the worker lives on.
  template <class Work>
  void attempt(WorkQueue& queue, Work work);
  Address<Crashed> generation_supervisor();
  void start_step_actors(std::shared_ptr<const Workload> workload, std::uint64_t step);
  void tell_profiler(std::uint64_t committed);
  void take_lanes(const message::Assign& assign);
  void drop_state();
  void leave(std::optional<Error> error);

  Network& network_;
  Engine& engine_;
  Settings settings_;
  Address<Left> on_leaving_;
  std::string address_;
  replication::Replica replica_;
  ActivityMonitor activity_;
  bool heard_ = false;  // From anybody, since the last heartbeat.

  std::shared_ptr<ShardState> state_;
  StepActors actors_;
};

}  // namespace lockstep
