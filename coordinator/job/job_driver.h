#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/job/journal.h"
#include "coordinator/job/round.h"
#include "replication/placing.h"
#include "replication/recovery.h"
#include "worker/engine.h"
#include "worker/trainer/reducer.h"

namespace lockstep {

// The actor that takes one job to its end, on the workers that it is offered. Every change of members,
// planned or not, goes the same way: fence them all, find the step that they can go on from, place the slots,
// journal the generation, and start it. After each message, advance() does whatever has become due.
class JobDriver : public Actor<JobDriver> {
 public:
  struct Joined {
    PeerId peer = 0;
    message::Hello hello;
  };
  struct Lost {
    PeerId peer = 0;
    std::string cause;
  };
  // Once a heartbeat.
  struct Tick {};
  // Save, and end.
  struct Stop {};
  // Changes cluster.workers. Workers beyond that are drained.
  struct Resize {
    std::uint64_t workers = 0;
  };
  // To the membership: send this worker away. With a cause, it is to blame.
  struct Release {
    PeerId peer = 0;
    std::string cause;
  };

  // From its own offloaded work and timers.
  struct Journalled {
    std::uint32_t generation = 0;
    std::optional<Checkpoint> checkpoint;  // The latest sound one, if it had to look.
    std::vector<std::string> warnings;
    std::optional<Error> error;
  };
  struct Published {
    std::uint64_t step = 0;
    std::optional<Checkpoint> checkpoint;
    std::string failure;
  };
  struct LinkStillDown {
    PeerId reporter = 0;
    message::PeerLost report;
  };

  JobDriver(Runtime& runtime, Network& network, Engine& engine, std::shared_ptr<Journal> journal,
            JobRecord record, const Address<JobEvent>& observer, Address<Release> membership);

  void on(Joined joined);
  void on(const Lost& lost);
  void on(Tick);
  void on(Stop);
  void on(Resize resize);
  void on(Received received);
  void on(const Crashed& crashed) { end(event::Ended::How::kFailed, crashed.error); }
  void on(Journalled journalled);
  void on(Published published);
  void on(const LinkStillDown& timer);
  void on(Reducer::Summed summed);

 private:
  struct Candidate {
    message::Hello hello;
    std::optional<message::Fenced> report;
    unsigned strikes = 0;  // Broken links and errors since the job last got further.
  };

  // A generation that is being journalled.
  struct Plan {
    std::vector<PeerId> members;
    std::size_t owners = 0;
    Placing placing;
    std::optional<Recovery> recovery;  // By rank. Without one, all start from a checkpoint.
  };

  // In job_driver.cc: faults, and the steps and checkpoints of a round.
  void advance();
  void hear_error(PeerId peer, const Error& error);
  void drop(PeerId peer, const std::string& cause);
  void lose(PeerId peer, const std::string& cause);
  void let_go(PeerId peer);
  void set_back(const std::string& cause);
  void give_up_nccl(const std::string& cause);
  void watch_for_deadlock();
  void watch_the_disk();
  void announce();
  bool is_done() const;
  bool at_its_end() const;
  bool owes_validation(std::uint64_t step) const;
  bool understaffed() const;
  void train();
  void commit();
  void wait_for_workers();
  void wind_up();
  bool saved_or_given_up();
  bool gives_up_saving() const;
  void save();
  void publish(const Round::Draft& draft);
  void end(event::Ended::How how, std::optional<Error> error = {});

  // In regrouping.cc: from one generation to the next.
  bool wants_regroup() const;
  bool an_owner_drains() const;
  void regroup();
  void plan();
  bool follows_the_checkpoint(std::uint64_t step) const;
  bool may_start(bool has_state);
  Plan choose_members(const std::optional<Recovery>& recovery);
  bool suits_nccl(const Plan& plan) const;
  void start(const Plan& plan);
  void say_waiting(std::size_t workers);

  message::Generation generation() const { return {order_.id, generation_}; }
  std::size_t staying() const;
  bool computes(const message::Hello& hello) const;
  std::size_t fewest_workers() const;

  Network& network_;
  Engine& engine_;
  std::shared_ptr<Journal> journal_;
  JobOrder order_;
  std::uint64_t total_steps_;
  Hash128 job_digest_;
  CheckpointDir shelf_;
  Address<JobEvent> observer_;
  Address<Release> membership_;
  std::string processor_;
  bool stopping_ = false;
  bool ended_ = false;
  bool nccl_allowed_ = true;

  // Without a plan or a round, it is fencing.
  std::map<PeerId, Candidate> candidates_;
  std::size_t unreported_ = 0;
  std::uint32_t generation_;
  std::optional<Plan> plan_;
  std::unique_ptr<Round> round_;
  std::shared_ptr<Reducer> reducer_;
  std::optional<event::Began> unannounced_;
  bool provisional_ = false;  // The round's slots are where a fault left them.

  std::set<std::string> expected_back_;  // The journal's members, after a restart.
  Moment opened_at_;
  Moment gather_until_;  // How long a start from a checkpoint waits for more workers.
  Moment not_before_;
  std::optional<std::size_t> said_waiting_;

  bool begun_;
  std::uint32_t ran_ = 0;
  std::vector<message::Verdict> verdicts_;  // The last few.
  std::uint64_t step_ = 0;
  std::uint64_t furthest_ = 0;

  bool faulted_;           // Since a generation last began.
  unsigned setbacks_ = 0;  // These two, since the job last got further.
  unsigned errors_ = 0;
  unsigned journal_failures_ = 0;
  Duration quiet_{0};
  Duration on_disk_{0};

  std::optional<Checkpoint> checkpoint_;
  bool save_due_ = false;
  bool saving_ = false;
  std::string draft_;
  Moment save_began_;
  Moment save_ended_;
  Moment last_saved_;  // Or when the job was opened.
  Moment failing_since_;
  unsigned failed_saves_ = 0;  // Of the present step.
  std::string save_failure_;
};

}  // namespace lockstep
