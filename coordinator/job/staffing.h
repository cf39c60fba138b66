#pragma once

#include <optional>
#include <set>
#include <string>

#include "coordinator/job/journal.h"
#include "replication/generation_machine.h"

namespace lockstep {

// A job's rules about its workers: how many it needs, how long it waits for them, which may compute, and when
// a change of them is worth a new generation.
class Staffing {
 public:
  // `order` may be resized later.
  Staffing(Runtime& runtime, const JobOrder& order, const GenerationRecord& last,
           const replication::Membership& workers, const replication::GenerationMachine& generations);

  // The class of arithmetic that the job keeps, as checkpoints record it.
  const std::string& processor() const { return processor_; }
  bool computes(const message::Hello& hello) const;
  std::size_t fewest_workers() const;

  void on_joined(const message::Hello& hello, bool job_has_begun);
  // Gives a worker that has gone some time to come back, or to be replaced.
  void wait_for_replacements();
  void pause_for(Duration pause) { not_before_ = runtime_.now() + pause; }
  // A job that has not begun must be able to compute on its first owner. Throws bad_input if it cannot.
  void on_planned(bool job_has_begun);

  // After a restart, workers that are on their way back may hold steps that are worth saving.
  bool awaits_former_members() const;
  // Whether the next generation should wait no longer. `has_state` says that the workers hold every slot.
  bool has_waited_enough(bool has_state) const;

  // These are of the present plan.
  bool can_train() const { return can_train_; }
  bool is_understaffed() const;
  bool an_owner_drains() const;
  bool wants_new_generation() const;
  bool suits_nccl() const;
  // Those to drain so that no more than cluster.workers stay.
  std::vector<PeerId> surplus() const;

 private:
  Runtime& runtime_;
  const JobOrder& order_;
  const replication::Membership& workers_;
  const replication::GenerationMachine& generations_;
  std::string processor_;
  bool can_train_ = false;
  std::set<std::string> expected_back_;  // The addresses of the journal's members, after a restart.
  Moment opened_at_;
  Moment gather_until_;  // How long a start from a checkpoint waits for more workers.
  Moment not_before_;
};

}  // namespace lockstep
