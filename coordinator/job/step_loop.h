#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/blame.h"
#include "coordinator/job/double_check.h"
#include "coordinator/job/job_order.h"
#include "coordinator/job/lane_balancer.h"
#include "job/batch_schedule.h"
#include "transport/messages/network.h"

namespace lockstep {

inline checkpoint::TrainingProgress progress_of(const message::Tally& tally) {
  return {tally.step, tally.updates, tally.skipped_in_a_row, tally.epoch_loss, tally.epoch_samples};
}
inline message::Tally tally_of(const checkpoint::TrainingProgress& progress) {
  return {progress.step, progress.updates, progress.skipped_in_a_row, progress.epoch_loss,
          progress.epoch_samples};
}

// The steps of one generation, as the coordinator sees them: it shares out the lanes, gathers the owners'
// reports, and commits. Its driver decides when.
class StepLoop {
 public:
  struct Member {
    PeerId peer = 0;
    std::string name;
    bool computes = false;
    std::string device;
  };

  struct Conviction {
    std::vector<PeerId> culprits;
    std::string cause;
  };

  // Members beyond the first `owners` only hand their slots over. The referee answers with the rank `owners`.
  StepLoop(Network& network, const JobOrder& order, Address<JobEvent> observer,
           message::Generation generation, std::vector<Member> members, std::size_t owners,
           checkpoint::TrainingProgress progress, Address<message::Recompute> referee,
           std::vector<Segment> segments);

  const checkpoint::TrainingProgress& progress() const { return progress_; }
  const BatchSchedule& batches() const { return batches_; }
  bool is_training() const { return balancer_ != nullptr; }
  bool has_committed() const { return has_committed_; }

  void hear(std::uint32_t rank, const Message& message);

  // Once the generation is active. A second call does nothing.
  void begin_training();
  bool uses_nccl() const { return balancer_ && !rendezvous_.empty(); }
  // Call it once a heartbeat.
  void tick();
  bool can_commit() const;
  message::Verdict commit(std::uint32_t plateaus);
  // If the double check of the next step has failed. That step can then never be committed.
  std::optional<Conviction> conviction() const;

  // By the members' heartbeats: who is cut off, and what another lacks from this one.
  std::optional<Blame> blame_for_waits() const;
  std::string awaited_from(std::uint32_t rank) const;
  // The first owner that has not reported on the next step.
  std::uint32_t first_unreported() const;

 private:
  void assign(std::uint64_t first_step);
  bool is_in_flight(std::uint64_t step) const;
  bool is_reduced() const;
  void check_if_due();
  void balance_lanes();
  void report_times();
  message::Wait by_rank(message::Wait wait) const;

  Network& network_;
  const JobOrder& order_;
  Address<JobEvent> observer_;
  BatchSchedule batches_;
  message::Generation generation_;
  std::vector<Member> members_;
  std::size_t owners_;
  Array<std::uint8_t> rendezvous_;  // Empty without NCCL.
  std::vector<message::Wait> waits_;
  std::vector<message::Spent> spent_;
  std::vector<message::Spent> reported_;
  Duration unreported_for_{0};

  checkpoint::TrainingProgress progress_;
  bool has_committed_ = false;
  std::unique_ptr<LaneBalancer> balancer_;                                      // Once training has begun.
  std::map<std::uint64_t, std::vector<LaneSpan>> shares_;                       // By first step.
  std::map<std::uint64_t, std::map<std::uint32_t, message::Reduced>> reduced_;  // By step and rank.

  Address<message::Recompute> referee_;
  std::map<std::uint64_t, std::map<std::uint32_t, Hash128>> digests_;  // By step and rank.
  std::optional<DoubleCheck> check_;  // Of the next step, once it is reduced.
};

}  // namespace lockstep
