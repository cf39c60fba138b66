#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/messages/network.h"
#include "worker/trainer/mover.h"
#include "worker/trainer/owner.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

// The actor that is one worker to the outside. It keeps the connections and the holding, and supervises the
// actors of the generation that it is in.
class Worker : public Actor<Worker> {
 public:
  struct Settings {
    std::string name;
    std::string coordinator;
    std::string listen;
    std::string host;
    // How long it tries to get back to a coordinator that it has lost, with its shards in hand.
    Duration patience = std::chrono::seconds(60);
    // Counted from 1. A profiler records from the commit before this step to the step's own.
    std::uint64_t profiled_step = 0;
    std::vector<std::string> classes = {};  // As its Hello has them.
  };

  struct Join {};
  // Leave, once its shards are safe elsewhere.
  struct Drain {};
  // With no error, the coordinator let it go.
  struct Left {
    std::optional<Error> error;
  };

  // From its own timers and offloaded work.
  struct Beat {};
  struct Dial {};
  struct Prepared {
    message::Start start;
    std::shared_ptr<const Workload> workload;
    std::shared_ptr<ShardState> holding;
    message::Ready ready;  // To send once it has its slots.
  };

  Worker(Runtime& runtime, Network& network, Engine& engine, Settings settings,
         const Address<Left>& on_leaving);

  void on(Join);
  void on(Drain);
  void on(Beat);
  void on(Dial);
  void on(NetworkEvent event);
  void on(Prepared prepared);
  void on(const message::Fenced& fenced) { to_coordinator(fenced); }
  void on(const message::PeerLost& lost) { to_coordinator(lost); }
  void on(const message::Failed& failed);

 private:
  // From a Start to the next Fence. A member that only hands its slots over has just a mover.
  struct Session {
    std::uint32_t rank = 0;
    std::vector<std::string> addresses;
    std::vector<PeerId> links;  // By rank; 0 until it is dialled.
    std::shared_ptr<const Workload> workload;
    std::shared_ptr<Mover> mover;
    std::shared_ptr<Trainer> trainer;
    std::shared_ptr<Reducer> reducer;
    std::shared_ptr<Owner> owner;
    std::shared_ptr<Exchange> exchange;  // Only if the members use NCCL.
  };

  struct Pulse {
    std::uint64_t count = 0;
    // Counted in beats and not by the clock, so that a worker which was suspended does not accuse itself.
    Duration still{0};
  };

  void to_coordinator(Message message);
  void to_member(std::uint32_t rank, Message message);
  void from_coordinator(Message message);
  void from_member(Message message, bool local);
  void lost_coordinator(const std::string& cause);
  void lost_member(const Disconnected& peer);
  void fence(message::Generation generation);
  void begin(message::Start start);
  void tell_profiler(std::uint64_t committed);
  void take_lanes(const message::Assign& assign);
  void end_session();
  void drop_holding();
  void leave(std::optional<Error> error);
  message::Wait wait() const;

  Network& network_;
  Engine& engine_;
  Settings settings_;
  Address<Left> on_leaving_;
  std::string address_;
  bool draining_ = false;
  bool left_ = false;

  PeerId coordinator_ = 0;
  bool welcomed_ = false;  // At any time.
  std::optional<Moment> alone_since_;
  std::array<Pulse, Engine::kQueues> pulses_;
  bool heard_ = false;  // From anybody, since the last beat.

  message::Generation generation_;
  std::shared_ptr<ShardState> holding_;
  Session session_;
  std::vector<message::Fetch> early_fetches_;
};

}  // namespace lockstep
