#pragma once

#include <optional>

#include "store/snapshot.h"
#include "worker/shard_server/filler.h"

namespace lockstep::servers {

// The actor that is one parameter server. It does as its directory says, and passes clients' requests to its
// keepers. Without a directory it keeps what it has, and dials again.
class Server : public Actor<Server> {
 public:
  struct Settings {
    std::string directory;
    Enrol enrol;  // It fills the address in.
    std::string listen;
    std::function<void(const std::string&)> check_folder;
  };

  struct Open {};
  // Hand the slots over, and leave.
  struct Drain {};
  struct Tick {};
  struct FromDirectory {
    NetworkEvent event;
  };
  // Something to do on this actor's thread, unless the directory has moved on from `order`.
  struct Then {
    Asker order;
    Task task;
  };
  struct Fetched {
    Asker asker;
    Fetch fetch;
    Status trouble;
    Packed some;
  };

  // `control` leads to the directory, and `network` to clients and other servers.
  Server(Runtime& runtime, Network& control, Network& network, Engine& engine, Settings settings,
         const Address<std::optional<Error>>& left);

  // Null unless it serves the tensor in that generation.
  const TensorServer* tensor(std::uint64_t generation, TensorId id) const {
    return serving_ && generation == generation_ && keepers_.contains(id) ? keepers_.at(id).get() : nullptr;
  }

  void on(Open open);
  void on(Drain drain);
  void on(Tick tick);
  void on(FromDirectory from);
  void on(NetworkEvent event);
  void on(const Then& then);
  void on(Fetched fetched);

 private:
  void dial();
  void lose_directory(const std::string& cause, bool refused = false);
  void obey(const Pulse& /*pulse*/) {}
  void obey(const Leave& leave);
  void obey(const Reach& reach);
  void obey(const Add& add, ParameterSlice start);
  void obey(const Drop& drop) { keepers_.erase(drop.tensor); }
  void obey(const Fence& fence);
  void obey(const Settle& settle);
  void obey(Fill fill);
  void obey(const Serve& serve);
  void start_serving(TensorId tensor);
  // Runs `work` on the owning queue, and then `then` here.
  void after_queue(Task work, Task then);
  void save(const std::string& folder, std::vector<std::shared_ptr<Snapshot>> snapshots);

  void hear(Asker asker, const Access& access, std::vector<ParameterSlice>& portions);
  void hear(Asker asker, const Fetch& fetch, std::vector<ParameterSlice>& portions);
  void hear(Asker asker, const Withdraw& withdraw, std::vector<ParameterSlice>& portions);
  void hear(Asker asker, const Farewell& farewell, std::vector<ParameterSlice>& portions);

  Network& control_;
  Premises premises_;
  Settings settings_;
  Address<std::optional<Error>> left_;

  PeerId directory_ = 0;
  unsigned silence_ = 0;
  bool complained_ = false;
  bool draining_ = false;
  std::array<Engine::Activity, Engine::kQueues> activity_;

  Asker order_;  // The directory's last request.
  std::uint64_t generation_ = 0;
  bool serving_ = false;
  Keepers keepers_;
  std::map<TensorId, std::uint64_t> settled_steps_;
  View view_;
  std::uint32_t rank_ = 0;
  SlotSet owned_;
  SlotSet next_owned_;
  SlotSet next_held_;
  std::shared_ptr<Filler> filler_;
  std::vector<std::weak_ptr<Snapshot>> snapshots_;
};

}  // namespace lockstep::servers
