#pragma once

#include <functional>
#include <optional>
#include <string>

#include "coordinator/directory/clients.h"
#include "coordinator/directory/roster_store.h"
#include "coordinator/directory/step_tracker.h"
#include "replication/generation_machine.h"

namespace lockstep::servers {

// The directory's servers. The replication core leads them from one generation to the next; this decides when
// and with which tensors, records the outcome in the roster, publishes the view, and commits steps.
class ServerGroup {
 public:
  enum class State : std::uint8_t {
    kAwaitingReturn,  // The directory has restarted, and the roster's servers are not all back.
    kRegrouping,
    kServing,
    // There is no server, or some slots have no holder. Servers stay fenced, with all that they have, in case
    // a lost one returns.
    kUnavailable,
  };

  // A save whose tensors the next generation is to hold.
  struct Load {
    std::string request;  // For TensorEntry::made_by.
    std::string folder;
    SaveManifest manifest;
  };

  struct Handlers {
    std::function<void(const std::string&)> log;
    // Offered each error of a generation. It returns whether a client's request takes the blame.
    std::function<bool(const Status&)> blame_request;
  };

  ServerGroup(Runtime& runtime, Network& network, RosterStore& store, Clients& clients, Handlers handlers);

  State state() const { return state_; }
  bool contains(PeerId peer) const { return servers_.contains(peer); }
  bool has_servers() const { return !servers_.members().empty(); }
  const replication::GenerationMachine& generations() const { return generations_; }
  const std::string& name_of(PeerId server) const { return servers_.at(server).name; }
  // Whether it has been moving slots for more than a heartbeat, with no setback.
  bool is_in_a_long_move() const;
  // What keeps every call waiting, if it knows of anything.
  std::string holdup() const;

  // Returns the event's message if it is a server's, of the present generation, and for its owner to see.
  const Message* receive(const NetworkEvent& event);
  // Call it once a heartbeat.
  void tick();
  // Asks for a new generation.
  void regroup();
  // Takes a change of servers up. Its owner calls it when no change of tensors is on its way.
  void rebalance_if_due();
  // Does whatever has become due. The store must not be busy. `load` may be null.
  void advance(const Load* load);

  // These are for changes of the tensors within a generation.
  std::uint64_t committed_steps(std::uint64_t tensor) const { return steps_.committed(tensor); }
  void on_added(const TensorEntry& entry);
  void on_dropped(std::uint64_t tensor);

 private:
  using Phase = replication::GenerationMachine::Phase;

  // The generations in a row that have failed.
  struct Setbacks {
    unsigned count = 0;
    std::string cause;
  };

  replication::Membership::Handlers membership_handlers();
  void on_lost(PeerId peer, const message::Hello& hello, const std::string& cause);
  void on_summed(PeerId peer, const StepsSummed& summed);
  // `peer` is the server that reported it, or 0.
  void fail(PeerId peer, Status status);
  void set_back(PeerId peer, const std::string& cause);

  bool is_in_roster(PeerId peer) const;
  bool waits_for_return() const;
  replication::Recovery recover() const;
  void start(const Load* load);
  void choose_tensors(const replication::Recovery& recovery, const Load* load);
  void become_unavailable();
  void record_and_activate();
  void publish();
  void release_drained_servers();

  Runtime& runtime_;
  Network& network_;
  RosterStore& store_;
  Clients& clients_;
  Handlers handlers_;
  replication::Membership servers_;
  replication::GenerationMachine generations_;
  StepTracker steps_;

  State state_;
  bool fence_is_due_ = true;
  bool rebalance_is_due_ = false;
  std::vector<TensorStart> tensors_;  // Of the generation that is being made.
  Setbacks setbacks_;
  std::string last_loss_;

  // These are times by its own clock, which counts heartbeats.
  Duration now_{0};
  Duration not_before_{0};
  Duration lost_at_{0};
  Duration started_at_{0};
};

}  // namespace lockstep::servers
