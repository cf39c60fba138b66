#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/blame.h"
#include "coordinator/job/job_order.h"
#include "coordinator/job/lane_balancer.h"
#include "job/timetable.h"
#include "transport/messages/network.h"

namespace lockstep {

inline Progress progress_of(const message::Tally& tally) {
  return {tally.step, tally.updates, tally.skipped_in_a_row, tally.epoch_loss, tally.epoch_samples};
}
inline message::Tally tally_of(const Progress& progress) {
  return {progress.step, progress.updates, progress.skipped_in_a_row, progress.epoch_loss,
          progress.epoch_samples};
}

// The coordinator's side of one generation, from its Start on: it shares out lanes, commits steps and
// collects the files of a checkpoint. Its driver decides when.
class Round {
 public:
  struct Member {
    PeerId peer = 0;
    std::string name;
    bool computes = false;
  };

  // Every owner has answered a Save.
  struct Draft {
    Progress progress;
    std::vector<message::Saved> shards;  // By rank.
  };

  // Members beyond the first `owners` only hand their slots over.
  Round(Network& network, const JobOrder& order, Address<JobEvent> observer, message::Generation generation,
        std::vector<Member> members, std::size_t owners, Progress progress);

  const Progress& progress() const { return progress_; }
  const std::vector<Member>& members() const { return members_; }
  std::size_t owners() const { return owners_; }
  // Of a member that the round still needs.
  std::optional<std::uint32_t> rank_of(PeerId peer) const;
  bool ready() const { return unready_ == 0; }
  bool can_train() const { return can_train_; }
  bool has_committed() const { return has_committed_; }

  void hear(std::uint32_t rank, const Message& message);

  // Once all are ready. A second call does nothing.
  void begin_training();
  bool uses_nccl() const { return balancer_ && !rendezvous_.empty(); }
  // These two, once a heartbeat.
  void balance_lanes();
  void report_times();
  bool can_commit() const;
  message::Verdict commit();

  void save(const std::string& folder);
  bool collecting() const { return draft_.has_value(); }
  std::optional<Draft> take_draft();

  // When nobody has anything to do, yet the round is not over.
  Blame blame() const;
  std::string awaited_from(std::uint32_t rank) const;

 private:
  struct Collection {
    Progress progress;
    std::map<std::uint32_t, message::Saved> shards;
  };

  void assign(std::uint64_t first_step);
  void broadcast(const Message& message) const;
  message::Wait by_rank(message::Wait wait) const;

  Network& network_;
  const JobOrder& order_;
  Address<JobEvent> observer_;
  Timetable timetable_;
  message::Generation generation_;
  std::vector<Member> members_;
  std::size_t owners_;
  bool can_train_ = false;
  std::map<PeerId, std::uint32_t> ranks_;
  std::vector<bool> ready_;
  std::size_t unready_;
  Array<std::uint8_t> rendezvous_;  // Empty without NCCL.
  std::vector<message::Wait> waits_;
  std::vector<message::Spent> spent_;
  std::vector<message::Spent> reported_;
  Duration unreported_for_{0};

  Progress progress_;
  bool has_committed_ = false;
  std::unique_ptr<LaneBalancer> balancer_;                                      // Once training has begun.
  std::map<std::uint64_t, std::vector<LaneSpan>> shares_;                       // By first step.
  std::map<std::uint64_t, std::map<std::uint32_t, message::Reduced>> reduced_;  // By step and rank.
  std::optional<Collection> draft_;
};

}  // namespace lockstep
