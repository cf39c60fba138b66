#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>

#include "worker/engine.h"
#include "worker/shard_server/protocol.h"

namespace lockstep {
class Reducer;
}  // namespace lockstep

namespace lockstep::servers {

// What the actors of one server share.
struct Premises {
  Runtime& runtime;
  Network& network;  // To clients and other servers.
  Engine& engine;
  Address<Crashed> supervisor;
  // Throws unless the server may use the folder. It may block.
  std::function<void(const std::string&)> check_folder;
};

// The actor that serves one server's slots of one tensor. Its shard is touched only by tasks of the owning
// queue, or while there are none.
class TensorServer : public Actor<TensorServer> {
 public:
  struct Done {
    Asker asker;
    Answer answer;
    std::vector<ParameterSlice> portions;
  };

  TensorServer(const Premises& premises, Listed listed, std::shared_ptr<Shard> shard, std::uint64_t step);

  const Spec& spec() const { return listed_.spec; }
  const std::shared_ptr<Shard>& shard() const { return shard_; }
  std::uint64_t step() const { return step_; }
  std::uint64_t reach() const { return reach_; }

  // `report` is told whenever the reach grows.
  void serve(const SlotSet& owned, const SlotSet& held, std::function<void(std::uint64_t)> report);
  // Forgets the requests that wait. Sums that have begun still add to the reach.
  void fence();
  // Goes to that step, and forgets every later gradient.
  void settle(std::uint64_t step);
  void commit(std::uint64_t step);

  void access(Asker asker, const Access& access, std::vector<ParameterSlice> portions);
  void withdraw(Asker asker);
  void forget(std::uint64_t client) { pushes_.erase(client); }
  void tick();

  Ledger ledger(const SlotSet& slots) const;
  void take_up(const Ledger& ledger);

  void on(Done done);

 private:
  struct Request {
    Asker asker;
    Access access;
    ParameterSlice portion;
    std::uint64_t needs = 0;  // It waits until so many steps are committed.
  };

  // Slots move between servers that have had different pushes, so each has its own record.
  struct Pushes {
    std::array<std::uint64_t, kSlots> last{};
    Moment heard_at;
  };

  void check(const Request& request) const;
  std::uint64_t needs_of(const Access& access) const;
  void carry_out(Request request);
  void pull(const Request& request);
  void push_now(Request request);
  void push_lane(Request request);
  void measure(Asker asker);
  void apply(Asker asker, ParameterSlice gradient);
  void hold(std::uint64_t step, ParameterSlice sum);
  // Runs `task` on the shard, and answers with what it leaves in its argument.
  void work(Asker asker, bool brief, std::function<void(Shard&, Done&)> task);
  bool is_brief(const ParameterSlice& portion) const;
  std::string lack() const;

  Premises premises_;
  Listed listed_;
  std::shared_ptr<Shard> shard_;
  ThreadPool this_thread_{1};
  std::size_t queued_ = 0;

  std::uint64_t step_;      // Committed; without lanes, the pushes applied.
  std::uint64_t gathered_;  // Steps before this have every lane,
  std::uint64_t reach_;     // and before this, their sum.
  std::map<std::uint64_t, ParameterSlice> sums_;
  std::map<std::uint64_t, Pushes> pushes_;  // By client.

  SlotSet owned_;
  SlotSet held_;
  std::vector<DenseRange> owned_ranges_;
  std::vector<DenseRange> held_ranges_;
  std::vector<DenseRange> strips_;
  std::function<void(std::uint64_t)> report_;
  std::shared_ptr<Reducer> reducer_;
  std::list<Request> waiting_;
};

}  // namespace lockstep::servers
