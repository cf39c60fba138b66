#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "actors/actor.h"
#include "store/snapshot.h"
#include "worker/engine.h"
#include "worker/trainer/outbox.h"
#include "worker/trainer/reducer.h"
#include "worker/trainer/shard_state.h"
#include "worker/trainer/trainer.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// The actor that serves a shard: it answers pulls, passes a step's gradient on to the copies, holds it until
// the verdict, and saves. All work on the shard goes through one queue, so each task sees the commits that
// came before it.
class Owner : public Actor<Owner> {
 public:
  // From now on, each step's dense weights go here as soon as they stand, and so does each answered pull.
  struct LendTo {
    Address<Exchange::Lent> exchange;
    Address<Exchange::Served> on_served;
  };

  // From its own offloaded work.
  struct Outgoing {
    std::uint32_t rank = 0;
    Message message;
  };
  struct Answered {
    std::uint32_t asker = 0;
    message::Pulled answer;
  };
  struct Held {
    std::uint64_t step = 0;
    std::uint32_t owner = 0;
    std::optional<message::Reduced> report;  // With its own part.
  };
  struct Frozen {
    message::Save save;
    std::shared_ptr<Snapshot> snapshot;
  };

  Owner(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
        std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> state, std::uint64_t step,
        Outbox outbox, Address<Trainer::Applied> on_applied);

  ~Owner();

  void on(LendTo lend);
  void on(message::Pull pull);
  void on(Outgoing outgoing) const { outbox_.to_member(outgoing.rank, std::move(outgoing.message)); }
  void on(Answered answered);
  void on(Reducer::Summed summed);
  void on(message::Copy copy);
  void on(const Held& held);
  void on(const message::Commit& commit);
  void on(message::Save save);
  void on(Frozen frozen);
  void on(const message::Saved& saved) const { outbox_.to_coordinator(saved); }

  message::Wait wait() const;

 private:
  // A step whose gradient is coming in.
  struct Arrivals {
    std::set<std::uint32_t> missing;  // Owners.
    std::optional<message::Reduced> report;
  };

  void serve(message::Pull pull);
  void serve_to_score(message::Pull pull);
  void serve_part(const message::Pull& pull);
  void lend_weights();
  void expect_step_in_flight(std::uint64_t step) const;

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  std::shared_ptr<ShardState> state_;
  std::uint64_t step_;  // That the shard's state is at, once the queue has caught up.
  Outbox outbox_;
  Address<Trainer::Applied> on_applied_;
  Address<Exchange::Lent> exchange_;
  Address<Exchange::Served> on_served_;
  Exchange::Served served_;          // A pull may be answered before there is an exchange to tell.
  std::set<std::uint32_t> sources_;  // The owners of all that it holds, itself too.
  std::shared_ptr<const std::map<std::uint32_t, tables::SlotSet>>
      copies_;  // Its own slots, by second holder.
  std::map<std::pair<std::uint64_t, std::uint32_t>, message::Pull> early_pulls_;  // By step and asker.
  std::vector<message::Pull> early_scoring_;
  std::weak_ptr<Snapshot> snapshot_;
  std::map<std::uint64_t, Arrivals> arrivals_;  // By step.
};

}  // namespace lockstep
