#pragma once

#include <list>
#include <map>
#include <memory>

#include "worker/engine.h"
#include "worker/shard_server/requests.h"
#include "worker/shard_server/tensor_shard.h"

namespace lockstep {
class Reducer;
}  // namespace lockstep

namespace lockstep::servers {

// The actor that serves one server's slots of one tensor. Its shard is touched only by tasks of the owning
// queue, or while there are none.
class TensorServer : public Actor<TensorServer> {
 public:
  // What the tensors of one server share.
  struct Context {
    Runtime& runtime;
    Network& network;  // To clients.
    Engine& engine;
    Address<Crashed> supervisor;
  };

  // From its own offloaded work.
  struct Done {
    Caller caller;
    Response response;
  };

  TensorServer(const Context& context, TensorSpec spec, std::shared_ptr<Shard> shard, std::uint64_t step);

  const std::shared_ptr<TensorShard>& state() const { return state_; }
  std::uint64_t step() const { return step_; }
  std::uint64_t reach() const { return reach_; }

  // `report` is told whenever the reach grows.
  void serve(const tables::SlotSet& owned, const tables::SlotSet& held,
             std::function<void(std::uint64_t)> report);
  // Forgets the requests that wait. Sums that have begun still add to the reach.
  void fence();
  // Goes to that step, and forgets every later gradient.
  void resume_at(std::uint64_t step);
  void commit(std::uint64_t step);
  // Runs `task` on the owning queue, after all that was asked before and ahead of all that is asked later.
  void in_turn(std::function<void(const std::shared_ptr<Shard>&)> task);

  void access(PeerId client, Access access);
  void withdraw(Caller caller);
  // Call it once a heartbeat.
  void tick();

  void on(Done done);

 private:
  struct Request {
    Caller caller;
    Access access;
    std::uint64_t needs = 0;  // It waits until so many steps are committed.
  };

  void check(const Access& access) const;
  std::uint64_t needs_of(const Access& access) const;
  void carry_out(Request request);
  void pull(const Request& request);
  void push_now(Request request);
  void push_lane(Request request);
  void measure(Caller caller);
  void list(Caller caller);
  void assign(const Request& request);
  void apply(Caller caller, ParameterSlice gradient, double rate);
  void hold(std::uint64_t step, ParameterSlice sum);
  // Runs `task` on the shard, and responds with what it leaves in its argument.
  void work(Caller caller, bool brief, std::function<void(Shard&, Response&)> task);
  bool is_brief(const ParameterSlice& slice) const;
  std::string what_is_lacking() const;

  Context context_;
  TensorSpec spec_;
  std::shared_ptr<TensorShard> state_;
  ThreadPool this_thread_{1};
  std::size_t queued_ = 0;

  std::uint64_t step_;      // Committed; without lanes, the pushes applied.
  std::uint64_t gathered_;  // Steps before this have every lane.
  std::uint64_t reach_;     // Steps before this have their sum.
  std::map<std::uint64_t, ParameterSlice> sums_;
  std::map<std::uint64_t, double> rates_;  // By step.

  tables::SlotSet owned_;
  tables::SlotSet held_;
  std::vector<tables::DenseRange> owned_ranges_;
  std::vector<tables::DenseRange> held_ranges_;
  std::vector<tables::DenseRange> strips_;
  std::function<void(std::uint64_t)> report_;
  std::shared_ptr<Reducer> reducer_;
  std::list<Request> waiting_;
};

}  // namespace lockstep::servers
