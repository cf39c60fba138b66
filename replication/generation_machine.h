#pragma once

#include <functional>
#include <optional>
#include <set>

#include "replication/membership.h"
#include "replication/rebalance.h"
#include "replication/recovery.h"

namespace lockstep::replication {

// The coordinator's side of the way from one generation to the next. Every change of members, planned or not,
// goes through the same phases, and fence() begins them again from any of them. The machine moves on by
// itself when the last awaited answer comes. Its owner makes the other moves, so that it can first write what
// must outlast a crash.
class GenerationMachine {
 public:
  enum class Phase : std::uint8_t {
    kIdle,        // Until the first fence().
    kFencing,     // Members stop and report. It lasts until plan().
    kPlanned,     // Until start().
    kMoving,      // Members fetch the slots that they lack.
    kReady,       // All have their slots, and none has dropped any. It lasts until activate().
    kActivating,  // Members drop the slots that have moved away.
    kActive,
  };

  struct Rules {
    std::size_t most_owners = tables::kSlots;
    std::size_t replicas = 1;
    // Those for whom it holds are the first to become owners.
    std::function<bool(const message::Hello&)> is_preferred;
    // Whether the slots may stay where a fault left them, so that work resumes before any is moved.
    bool may_put_off_moves = false;
  };

  struct Plan {
    std::vector<PeerId> members;  // By rank. Those beyond the owners only hand their slots over.
    std::size_t owner_count = 0;
    SlotPlan slots;
    Recovery recovery;
    bool puts_off_moves = false;

    std::span<const PeerId> owners() const { return std::span(members).first(owner_count); }
  };

  // `last` is the latest generation that may have been used.
  GenerationMachine(Network& network, const Membership& membership, message::Generation last);

  message::Generation generation() const { return generation_; }
  Phase phase() const { return phase_; }
  // The members whose answers the present phase still needs.
  const std::set<PeerId>& awaited() const { return awaited_; }
  bool has_all_reports() const { return phase_ == Phase::kFencing && awaited_.empty(); }
  const Reports& reports() const { return reports_; }
  // It is empty before kPlanned.
  const Plan& plan() const { return plan_; }
  // Of a member that the plan still needs.
  std::optional<std::uint32_t> rank_of(PeerId peer) const;
  // The draining members that the plan does not need.
  std::vector<PeerId> free_to_leave() const;

  // Its owner passes these on from the membership. The loss of a member with a rank calls for a fence().
  void on_joined(PeerId peer);
  void on_gone(PeerId peer);
  // Returns whether the message was an answer that it awaited.
  bool receive(PeerId peer, const Message& message);

  // It does nothing while it is fencing.
  void fence();
  // If every member is draining, those with state stay on as owners. There must be one that can be an owner.
  void plan(Recovery recovery, const Rules& rules);
  // `start` has the fields that are not the core's, and `adapt` may change them for each member.
  void start(message::Start start, const std::function<void(PeerId, message::Start&)>& adapt = {});
  void activate();

  void send_to_owners(const Message& message) const;

 private:
  std::vector<PeerId> in_order_of_choice(const Recovery& recovery, const Rules& rules) const;
  Holder as_holder(PeerId peer) const;

  Network& network_;
  const Membership& membership_;
  message::Generation generation_;
  Phase phase_ = Phase::kIdle;
  std::set<PeerId> awaited_;
  Reports reports_;
  Plan plan_;
  std::map<PeerId, std::uint32_t> ranks_;
};

}  // namespace lockstep::replication
