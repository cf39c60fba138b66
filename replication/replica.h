#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "replication/mover.h"
#include "replication/uplink.h"

namespace lockstep::replication {

// A member's side of the protocol, for a worker and a parameter server alike. It keeps the connections to the
// coordinator and to other members, follows the generations, drops whatever is late, and moves slots.
class Replica {
 public:
  enum class Phase : std::uint8_t {
    kIdle,        // Before the first fence, or after halt().
    kFenced,      // Until a Start comes.
    kStarting,    // Until move_slots().
    kMoving,      // It fetches slots, and then only hands them over, until an Activate comes.
    kActivating,  // Until activated().
    kActive,
    kClosed,
  };

  // The actor whose state is replicated. It is called on the actors' thread.
  class Service {
   public:
    virtual ~Service() = default;

    virtual message::Hello hello() = 0;
    virtual message::Heartbeat heartbeat() = 0;

    // Stops all work. Once nothing can change its shards any more, it calls report().
    virtual void on_fence(message::Generation last) = 0;
    // Makes or keeps its shards, and calls move_slots().
    virtual void on_start(message::Start start) = 0;
    // Drops the slots that are not its own, and calls activated().
    virtual void on_activate() = 0;
    // Any other message of the present generation.
    virtual void from_coordinator(Message message) = 0;

    virtual void on_dismissed(const message::Dismiss& dismiss) = 0;
    // The replica dials again, unless this closes it.
    virtual void on_coordinator_lost(const Disconnected& end) = 0;
  };

  // `control` leads to the coordinator and `peers` to other members; they may be one.
  Replica(Runtime& runtime, Address<Crashed> supervisor, Network& control, Network& peers,
          Uplink::Settings uplink, Service& service);

  message::Generation generation() const { return generation_; }
  Phase phase() const { return phase_; }
  const Uplink& uplink() const { return *uplink_; }
  bool is_draining() const { return draining_; }
  // What a move is waiting for.
  message::Wait wait() const { return mover_ ? mover_->wait() : message::Wait{}; }

  void open() { uplink_->open(); }
  // It says nothing more, and calls its service no more.
  void close();
  // Asks to leave once its slots are safe elsewhere.
  void drain();

  void receive_from_coordinator(NetworkEvent event);
  // Returns whether the event was the replica's own business: a move, or the end of a link that it dialled.
  bool receive_from_peer(NetworkEvent& event);

  // The service's answers. Each is ignored if the replica has moved on from its generation.
  void report(message::Fenced fenced);
  // `queue` owns the shards, and runs `prepare` first. `ready` is sent once the slots are here, and `failed`
  // hears of an error on the way, which the service passes to fail().
  void move_slots(WorkQueue& queue, Shards shards, Task prepare, message::Ready ready,
                  Address<Crashed> failed);
  void activated(message::Generation generation);
  // Tells the coordinator, and halts. Returns whether the error was of the present generation.
  bool fail(const message::Failed& failed);

  // Gives up the generation, and waits for the next fence.
  void halt();
  // Links to other members are dialled when they are first used, and last until this or halt().
  void close_links();
  void send_to_member(std::uint32_t rank, Message message);
  void send_to_coordinator(Message message) { uplink_->send(std::move(message)); }

 private:
  Uplink::Handlers uplink_handlers();
  void obey(Message message);

  Runtime& runtime_;
  Network& peers_;
  Service& service_;
  std::shared_ptr<Uplink> uplink_;
  bool draining_ = false;

  message::Generation generation_;
  Phase phase_ = Phase::kIdle;
  message::Start start_;
  std::vector<PeerId> links_;  // By rank; 0 until it is dialled.
  std::shared_ptr<Mover> mover_;
  std::vector<Mover::Asked> early_fetches_;  // From members that had their Start first.
};

}  // namespace lockstep::replication
