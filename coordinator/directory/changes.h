#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "coordinator/directory/server_group.h"

namespace lockstep::servers {

// Creates, drops, saves and loads tensors for clients, one change at a time.
class Changes {
 public:
  enum class State : std::uint8_t {
    kIdle,
    kOnDisk,              // The store is checking a folder, or writing the roster or a save's manifest.
    kAdding,              // Servers are making a new tensor.
    kAwaitingGeneration,  // A load is part of the next generation, and a save comes right after it.
    kSaving,              // Servers are writing their files.
  };

  // `check_folder` throws unless clients may save and load there. It may block.
  Changes(Runtime& runtime, Network& network, RosterStore& store, const Clients& clients,
          ServerGroup& servers, std::function<void(const std::string&)> check_folder);

  State state() const { return state_; }
  // Null unless the next generation is to load a save.
  const ServerGroup::Load* load() const { return load_ ? &*load_ : nullptr; }
  // Whether servers have been making a tensor for more than a heartbeat.
  bool is_in_a_long_add() const { return state_ == State::kAdding && ticks_adding_ > 1; }
  // What keeps every change waiting, if it knows of anything.
  std::string holdup() const;

  // Throws if the change cannot be right.
  void enqueue(PeerId client, Change change);
  // One that has begun goes on.
  void withdraw(Caller caller);
  void from_server(PeerId server, const Message& message);
  // Fails the change that servers are working on. Returns false if there is none.
  bool fail(const Status& status);
  // Call it once a heartbeat.
  void tick() { ++ticks_adding_; }

  // The store must not be busy for these two. The first follows up the change in hand.
  void advance();
  void begin_next();

 private:
  struct Pending {
    Caller caller;
    std::string key;  // The same if the client asks again.
    Change change;
  };

  // The response, if the change takes no work.
  std::optional<Status> ready_response(const Pending& pending) const;
  void respond_to_what_is_ready();
  void create();
  void record_created();
  void drop();
  void check_folder_and_regroup();
  void begin_save();
  void end_save();
  void await_servers(State state);
  void put_back();
  void finish(const Status& status = {});

  Runtime& runtime_;
  Network& network_;
  RosterStore& store_;
  const Clients& clients_;
  ServerGroup& servers_;
  std::function<void(const std::string&)> check_folder_;
  std::deque<Pending> queue_;

  // The rest are of the change in hand.
  State state_ = State::kIdle;
  Pending current_;
  std::set<PeerId> awaited_;
  TensorEntry adding_;
  unsigned ticks_adding_ = 0;
  std::optional<ServerGroup::Load> load_;
  SaveManifest saving_;
  Status save_status_;
};

}  // namespace lockstep::servers
