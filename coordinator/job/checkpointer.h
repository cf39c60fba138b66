#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "coordinator/job/job_order.h"
#include "coordinator/job/validations.h"
#include "transport/messages/network.h"

namespace lockstep {

// A job's checkpoints: when one is due, the collecting of its files, its publication, and what
// follows when it cannot be written. It has one in hand at a time.
class Checkpointer {
 public:
  enum class State : std::uint8_t {
    kIdle,
    kCollecting,  // Owners are writing their files.
    kPublishing,  // The coordinator is writing the manifest.
  };

  // Why the job needs a checkpoint, which decides how long it waits for room on a full disk.
  enum class Need : std::uint8_t { kToGoOn, kToEnd, kAtOnce };

  // What came of a publication.
  struct Outcome {
    std::uint64_t step = 0;
    std::optional<checkpoint::Checkpoint> checkpoint;
    std::string failure;
    bool disk_is_full = false;
  };

  Checkpointer(Runtime& runtime, const JobOrder& order, const Validations& validations,
               Address<JobEvent> observer);

  State state() const { return state_; }
  const std::optional<checkpoint::Checkpoint>& latest() const { return latest_; }
  std::uint64_t latest_step() const { return latest_ ? latest_->progress.step : 0; }
  // By output.checkpoint_every or export_every.
  bool is_due() const { return is_due_; }
  // Whether the latest checkpoint is of this step, with its validation if there has been one.
  bool has_saved(std::uint64_t step) const;

  void on_began(bool for_the_first_time);
  void on_commit(std::uint64_t step);
  // Call it now and then while the job waits for samples, so that its last steps are saved and exported in
  // time.
  void on_idle(std::uint64_t step);
  // The job starts again from this checkpoint, or from nothing.
  void go_back_to(std::optional<checkpoint::Checkpoint> checkpoint);
  // Work for the disk's queue: it finds the checkpoint to go back to, and names the damaged ones.
  std::function<std::optional<checkpoint::Checkpoint>(std::vector<std::string>& warnings)> search() const;

  // Returns what to send to the owners.
  message::Save begin(message::Generation generation, const checkpoint::TrainingProgress& progress,
                      std::size_t owners);
  // Returns whether that was the last of the files, so that publication() should follow.
  bool collect(std::uint32_t rank, message::Saved saved);
  bool awaits(std::uint32_t rank) const { return state_ == State::kCollecting && !files_.contains(rank); }
  // The owners have been fenced, so it must begin again.
  void abandon();
  // Work for the disk's queue, whose result goes to finish().
  std::function<Outcome()> publication(const std::string& processor);
  void finish(Outcome outcome, std::uint64_t present_step, Need need);

  // For a job that cannot go on without a checkpoint of this step.
  enum class Verdict : std::uint8_t { kSaved, kBegin, kWait, kGiveUp };
  Verdict insist_on(std::uint64_t step, Need need);
  // After kGiveUp.
  Error why_it_gave_up(std::uint64_t step) const;

 private:
  // The attempts at the present step that have failed.
  struct Failures {
    unsigned count = 0;
    Moment since;
    std::string cause;
    bool disk_is_full = false;
  };

  bool gives_up(Need need) const;
  bool has_passed(const Period& period) const;

  Runtime& runtime_;
  const JobOrder& order_;
  const Validations& validations_;
  Address<JobEvent> observer_;
  Hash128 job_digest_;
  checkpoint::CheckpointDir folder_;

  State state_ = State::kIdle;
  std::optional<checkpoint::Checkpoint> latest_;
  bool is_due_ = false;
  checkpoint::Checkpoint draft_;
  std::map<std::uint32_t, message::Saved> files_;  // By rank.
  Moment began_at_;
  Moment ended_at_;
  Moment last_saved_at_;  // Or when the job was opened.
  Failures failures_;
};

}  // namespace lockstep
