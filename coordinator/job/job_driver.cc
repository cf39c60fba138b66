#include "coordinator/job/job_driver.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "coordinator/job/step_rules.h"
#include "job/early_stop.h"
#include "replication/horizon.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

// How long a first start waits for the next of cluster.workers. A GPU's driver can be slow to start.
constexpr Duration kJoinTime = 60s;
// The same with cluster.min_workers, and how long a lost worker has to come back before its state is given
// up.
constexpr Duration kGatherTime = 2s;
// A broken link most often means a dead worker, whose own connection soon says so more exactly.
constexpr Duration kLinkGrace = 200ms;
constexpr Duration kSaveRetry = 1s;
constexpr unsigned kMostSaveFailures = 10;
constexpr Duration kLeastWaitForRoom = 60s;

// These count since the job last got further than it had been.
constexpr unsigned kMostSetbacks = 10;
constexpr unsigned kMostErrors = 3;
constexpr unsigned kMostStrikes = 3;

// A fault that keeps coming back gets time to pass.
Duration pause_after(unsigned setbacks) {
  return setbacks < 3 ? 0ms : 250ms * (1U << std::min(setbacks - 3, 4U));
}

Duration first_gather_time(const ClusterSettings& cluster) {
  return cluster.min_workers > 0 ? kGatherTime : kJoinTime;
}

std::string in_words(const Error& error) {
  const std::string where = error.where().text();
  return where.empty() ? error.cause() : where + ": " + error.cause();
}

}  // namespace

JobDriver::JobDriver(Runtime& runtime, Network& network, Engine& engine, std::shared_ptr<Journal> journal,
                     JobRecord record, const Address<JobEvent>& observer, Address<Release> membership)
    : Actor(runtime, [this](const Crashed& crashed) { on(crashed); }),
      network_(network),
      engine_(engine),
      journal_(std::move(journal)),
      order_(std::move(record.order)),
      total_steps_(Timetable(order_.job.train, order_.sample_count).total_steps()),
      job_digest_(job_digest_of(order_)),
      shelf_(runtime.files(), order_.job.output.dir, job_digest_),
      observer_(observer),
      membership_(std::move(membership)),
      processor_(order_.checkpoint ? order_.checkpoint->processor : record.generation.processor),
      generation_(record.generation.number + 1),
      expected_back_(record.generation.members.begin(), record.generation.members.end()),
      opened_at_(runtime.now()),
      gather_until_(opened_at_ +
                    (expected_back_.empty() ? first_gather_time(order_.job.cluster) : kGatherTime)),
      begun_(!expected_back_.empty()),
      faulted_(begun_),
      checkpoint_(order_.checkpoint),
      save_ended_(opened_at_),
      last_saved_(opened_at_) {
  if (checkpoint_) step_ = furthest_ = checkpoint_->progress.step;
}

void JobDriver::on(Joined joined) {
  if (ended_) return;
  observer_(event::WorkerJoined{joined.hello.name});
  if (joined.hello.draining) observer_(event::Draining{joined.hello.name});
  expected_back_.erase(joined.hello.address);
  if (!begun_) gather_until_ = runtime().now() + first_gather_time(order_.job.cluster);
  candidates_.emplace(joined.peer, Candidate{std::move(joined.hello)});
  if (!round_ && !plan_) {
    ++unreported_;
    quiet_ = {};
    network_.send(joined.peer, message::Fence{generation()});
  }
  advance();
}

void JobDriver::on(const Lost& lost) {
  if (ended_ || !candidates_.contains(lost.peer)) return;
  lose(lost.peer, lost.cause);
  advance();
}

void JobDriver::on(Stop /*stop*/) {
  stopping_ = true;
  advance();
}

void JobDriver::on(Resize resize) {
  if (ended_) return;
  ClusterSettings& cluster = order_.job.cluster;
  cluster.workers = std::clamp<std::uint64_t>(resize.workers, 1, kSlots);
  cluster.min_workers = std::min(cluster.min_workers, cluster.workers);
  offload(engine_.disk(), [journal = journal_, order = order_] {
    try {
      journal->add(order);
    } catch (const Error& unrecorded) {
      log_debug(unrecorded.what());
    }
  });
  // Spares go first, then those that came last.
  std::size_t surplus = staying() - std::min<std::size_t>(staying(), cluster.workers);
  for (const bool owners_too : {false, true}) {
    for (auto next = candidates_.rbegin(); next != candidates_.rend() && surplus > 0; ++next) {
      message::Hello& hello = next->second.hello;
      if (hello.draining || (!owners_too && round_ && round_->rank_of(next->first))) continue;
      hello.draining = true;
      --surplus;
      observer_(event::Draining{hello.name});
    }
  }
  advance();
}

void JobDriver::on(Tick /*tick*/) {
  if (ended_) return;
  if (round_) {
    round_->balance_lanes();
    round_->report_times();
  }
  watch_for_deadlock();
  watch_the_disk();
  advance();
}

void JobDriver::on(Received received) {
  const auto candidate = candidates_.find(received.peer);
  if (ended_ || candidate == candidates_.end()) return;
  if (std::holds_alternative<message::Drain>(received.message)) {
    if (!std::exchange(candidate->second.hello.draining, true))
      observer_(event::Draining{candidate->second.hello.name});
    return advance();
  }
  if (!is_of(received.message, generation())) return;
  const auto* beat = std::get_if<message::Heartbeat>(&received.message);
  if (beat == nullptr || beat->active) quiet_ = {};

  if (auto* report = std::get_if<message::Fenced>(&received.message)) {
    if (round_ || plan_ || candidate->second.report) return;
    // State from a generation that this journal never had is another run's.
    candidate->second.report = report->started < generation_ ? std::move(*report) : message::Fenced{};
    --unreported_;
    return advance();
  }
  const std::optional<std::uint32_t> rank = round_ ? round_->rank_of(received.peer) : std::nullopt;
  if (!rank) return;
  if (auto* push = std::get_if<message::Push>(&received.message)) {
    if (reducer_) reducer_->tell(Reducer::Piece{std::move(*push), true});
  } else if (const auto* report = std::get_if<message::PeerLost>(&received.message)) {
    after(kLinkGrace, LinkStillDown{received.peer, *report});
  } else if (const auto* failed = std::get_if<message::Failed>(&received.message)) {
    hear_error(received.peer, failed->error);
    advance();
  } else {
    round_->hear(*rank, received.message);
    // At scale, most messages change nothing that is worth a look at every member.
    if (std::holds_alternative<message::Reduced>(received.message) ? round_->can_commit() : beat == nullptr)
      advance();
  }
}

void JobDriver::on(Reducer::Summed summed) {
  if (!round_ || summed.push.generation != generation()) return;
  quiet_ = {};
  const PeerId owner = round_->members()[summed.push.owner].peer;
  network_.send(owner, std::move(summed.push));
}

void JobDriver::advance() {
  if (ended_ || plan_) return;
  if (!round_) return plan();
  if (!round_->ready()) return;
  if (unannounced_) announce();
  if (const std::optional<Round::Draft> draft = round_->take_draft()) publish(*draft);
  train();
  if (!round_ && !ended_) plan();
}

void JobDriver::announce() {
  event::Began began = std::exchange(unannounced_, {}).value_or(event::Began{});
  began.steps_redone = step_ - std::min(step_, began.step);
  began.recovery = begun_ && (faulted_ || began.steps_redone > 0);
  if (!begun_) save_ended_ = runtime().now();
  step_ = began.step;
  ran_ = generation_;
  begun_ = true;
  faulted_ = false;
  failed_saves_ = 0;
  observer_(std::move(began));
}

bool JobDriver::is_done() const {
  return step_ >= total_steps_ ||
         (order_.validate && checkpoint_ && has_run_out_of_patience(order_.job.train, *checkpoint_));
}

// No later step is committed until a checkpoint holds the validation, so no fault can skip one or go past a
// stop.
bool JobDriver::owes_validation(std::uint64_t step) const {
  const bool has_it = checkpoint_ && checkpoint_->progress.step == step && has_own_validation(*checkpoint_);
  const bool is_due =
      step == 0 ? validates_its_start(order_.job) : is_validated(order_.job.train, step, total_steps_);
  return order_.validate && is_due && !has_it;
}

bool JobDriver::at_its_end() const {
  return stopping_ || is_done() || round_->progress().skipped_in_a_row >= kMostSkipsInARow;
}

bool JobDriver::understaffed() const {
  return round_->owners() < fewest_workers() || !round_->can_train() || staying() == 0;
}

// Commits what it can. Members change right after a commit, where the least work is in flight.
void JobDriver::train() {
  for (auto next = candidates_.begin(); next != candidates_.end();) {
    if (const auto& [peer, candidate] = *next++; candidate.hello.draining && !round_->rank_of(peer))
      let_go(PeerId{peer});
  }
  for (bool just_committed = false;; just_committed = true) {
    if (at_its_end()) return wind_up();
    if (understaffed()) return wait_for_workers();
    const bool between_steps = just_committed || (save_due_ && round_->has_committed());
    if (between_steps && wants_regroup() && (!saving_ || an_owner_drains())) return regroup();
    if (owes_validation(step_)) return wind_up();
    if (save_due_ && saving_) return;
    if (save_due_) save();
    said_waiting_.reset();
    round_->begin_training();
    if (!round_->can_commit()) return;
    commit();
  }
}

void JobDriver::commit() {
  verdicts_.push_back(round_->commit());
  if (verdicts_.size() > Horizon(order_.job.train.staleness).window + 1) verdicts_.erase(verdicts_.begin());
  step_ = round_->progress().step;
  failed_saves_ = 0;
  if (step_ > furthest_) {
    furthest_ = step_;
    setbacks_ = errors_ = 0;
    for (auto& [peer, candidate] : candidates_) candidate.strikes = 0;
  }
  const Cadence& cadence = order_.job.output.checkpoint_every;
  save_due_ = cadence.steps > 0 ? step_ % cadence.steps == 0
                                : !saving_ && runtime().now() - save_ended_ >= cadence.time;
}

void JobDriver::wait_for_workers() {
  if (wants_regroup()) return regroup();
  say_waiting(round_->can_train() ? std::min(staying(), round_->owners()) : 0);
  if (!saved_or_given_up() || staying() > 0) return;
  while (!candidates_.empty()) let_go(PeerId{candidates_.begin()->first});
  gather_until_ = runtime().now() + kGatherTime;
  regroup();
}

// At a validation, it ends the job only if the checkpoint cannot be written.
void JobDriver::wind_up() {
  if (!saved_or_given_up()) return;
  const Progress& progress = round_->progress();
  if (gives_up_saving()) {
    end(How::kFailed,
        failure(fmt::format("cannot write the checkpoint of step {}: {}", step_, save_failure_),
                std::string(names_full_disk(save_failure_) ? "make room on the disk" : "mend that") +
                    "; --resume goes on from the last checkpoint"));
  } else if (progress.skipped_in_a_row >= kMostSkipsInARow) {
    end(How::kFailed,
        failure(
            fmt::format(
                "the gradient was not finite in {} steps in a row, up to step {}; none of them was applied",
                kMostSkipsInARow, step_),
            "lower optimizer.rate or set optimizer.clip, and look for huge values in the data"));
  } else {
    end(is_done() ? How::kDone : How::kStopped);
  }
}

// Works towards a checkpoint of the present step.
bool JobDriver::saved_or_given_up() {
  if (saving_) return false;
  save_due_ = false;
  const bool saved = step_ == (checkpoint_ ? checkpoint_->progress.step : 0) && !owes_validation(step_);
  if (saved || gives_up_saving()) return true;
  if (failed_saves_ == 0 || runtime().now() >= save_ended_ + kSaveRetry) save();
  return false;
}

// Someone can make room on a full disk, so a job that has steps left waits for that. At its end, it waits for
// as long as it would take to do the unsaved steps again.
bool JobDriver::gives_up_saving() const {
  if (failed_saves_ < kMostSaveFailures) return false;
  if (stopping_ || !names_full_disk(save_failure_)) return true;
  const Duration patience = std::max(kLeastWaitForRoom, failing_since_ - last_saved_);
  return round_ && at_its_end() ? save_ended_ - failing_since_ >= patience : staying() == 0;
}

void JobDriver::save() {
  save_due_ = false;
  saving_ = true;
  save_began_ = runtime().now();
  quiet_ = {};
  observer_(event::Saving{step_});
  // No name is used twice, even by another process: NFS may remember that an earlier draft is gone.
  draft_ = shelf_.draft_folder(step_, static_cast<std::uint64_t>(save_began_.time_since_epoch().count()));
  round_->save(draft_);
}

void JobDriver::publish(const Round::Draft& draft) {
  Published outcome{draft.progress.step};
  Checkpoint checkpoint{
      draft_,    draft.progress, job_as_toml(order_.job), order_.model.to_json(), order_.data_digest,
      processor_};
  checkpoint.sample_count = order_.sample_count;
  checkpoint.job_digest = job_digest_;
  if (order_.validate && checkpoint_) checkpoint.validation = checkpoint_->validation;
  for (const message::Saved& shard : draft.shards) {
    if (outcome.failure.empty()) outcome.failure = shard.failure;
    checkpoint.shards.push_back({shard.size, shard.checksum});
    checkpoint.fingerprint += shard.fingerprint;
  }
  offload(engine_.disk(), [shelf = shelf_, keep = order_.job.output.keep, checkpoint = std::move(checkpoint),
                           validate = owes_validation(draft.progress.step) ? order_.validate : Validator(),
                           check_folder = order_.check_folder, weak = weak_from_this(),
                           outcome = std::move(outcome)]() mutable {
    try {
      if (outcome.failure.empty() && validate)
        checkpoint.validation = validate(checkpoint, [&] { return weak.expired(); });
      if (check_folder) check_folder();
      if (outcome.failure.empty()) outcome.checkpoint = shelf.publish(checkpoint, keep);
    } catch (const Error& error) {
      outcome.failure = in_words(error);
    }
    try {
      if (check_folder) check_folder();
      shelf.clear_drafts();
    } catch (const Error& error) {
      // A dropped worker may still be writing into its draft. The next checkpoint clears that.
      log_debug(error.what());
    }
    return outcome;
  });
}

void JobDriver::on(Published published) {
  saving_ = false;
  save_ended_ = runtime().now();
  if (published.checkpoint) {
    if (published.checkpoint->validation && owes_validation(published.step))
      observer_(event::Validated{*published.checkpoint->validation});
    checkpoint_ = std::move(published.checkpoint);
    failed_saves_ = 0;
    last_saved_ = save_began_;
    observer_(event::Checkpointed{published.step, seconds(save_ended_ - save_began_)});
  } else {
    save_failure_ = published.failure;
    if (failed_saves_ == 0) failing_since_ = save_ended_;
    if (published.step != step_ || ++failed_saves_ == 1)
      observer_(
          event::Warning{fmt::format("the checkpoint of step {} failed: {}", published.step, save_failure_)});
    if (failed_saves_ == kMostSaveFailures && !gives_up_saving())
      observer_(event::Warning{fmt::format("waiting for room on the disk under {}", order_.job.output.dir)});
  }
  advance();
}

void JobDriver::hear_error(PeerId peer, const Error& error) {
  Candidate& candidate = candidates_.at(peer);
  const std::string cause =
      fmt::format("{} ({}, step {})", error.cause(), candidate.hello.name, round_->progress().step + 1);
  const Error named(error.kind(), error.where(), cause, error.remedy());
  if (++errors_ == kMostErrors) return end(How::kFailed, named);
  // If the job fails on others as well, the fault is not this worker's.
  if (++candidate.strikes > 1 && staying() > fewest_workers())
    return drop(peer, "it failed twice: " + in_words(error));
  observer_(event::Warning{in_words(named) + "; trying again"});
  set_back(in_words(named));
}

void JobDriver::on(const LinkStillDown& timer) {
  if (!round_ || timer.report.generation != generation() || timer.report.rank >= round_->members().size())
    return;
  const PeerId target = round_->members()[timer.report.rank].peer;
  if (!round_->rank_of(target) || !round_->rank_of(timer.reporter)) return;
  Candidate& from = candidates_.at(timer.reporter);
  if (target == timer.reporter) {
    give_up_nccl(fmt::format("{} ({})", timer.report.cause, from.hello.name));
    return advance();
  }
  Candidate& to = candidates_.at(target);
  const std::string cause =
      fmt::format("{} cannot reach {}: {}", from.hello.name, to.hello.name, timer.report.cause);
  ++from.strikes;
  ++to.strikes;
  if (std::max(from.strikes, to.strikes) >= kMostStrikes) {
    drop(to.strikes >= from.strikes ? target : timer.reporter, cause);
  } else {
    observer_(event::Warning{cause + "; connecting again"});
    set_back(cause);
  }
  advance();
}

// With every member alive, the fault is the fabric's.
void JobDriver::give_up_nccl(const std::string& cause) {
  nccl_allowed_ = false;
  observer_(event::Warning{falling_back(cause, "UCX for dense weights and gradients")});
  set_back(cause);
}

// Silent and stuck workers are the membership's to find. This finds messages that never arrive.
void JobDriver::watch_for_deadlock() {
  const bool expects_news = round_ ? !round_->ready() || round_->collecting() ||
                                         !(at_its_end() || understaffed() || owes_validation(step_))
                                   : !plan_ && unreported_ > 0;
  const bool busy = std::ranges::any_of(engine_.activity(), &Engine::Activity::busy);
  quiet_ = expects_news && !busy ? quiet_ + kHeartbeatEvery : Duration(0);
  const Duration limit = order_.job.cluster.stall_after;
  if (quiet_ <= limit + 3 * kHeartbeatEvery) return;
  quiet_ = {};
  const std::string how_long = fmt::format(" for {:g} s, though it sent heartbeats", seconds(limit));
  if (round_ && round_->uses_nccl())
    return give_up_nccl(fmt::format("NCCL moved nothing for {:g} s", seconds(limit)));
  if (round_) {
    const Blame blame = round_->blame();
    return drop(round_->members()[blame.rank].peer, blame.cause + how_long);
  }
  for (auto next = candidates_.begin(); next != candidates_.end();) {
    if (const auto& [peer, candidate] = *next++; !candidate.report)
      drop(PeerId{peer}, "it did not answer" + how_long);
  }
}

// No other process can stand in for the coordinator's disk work, so all that it can do is say so.
void JobDriver::watch_the_disk() {
  const bool waits = plan_ || (saving_ && !(round_ && round_->collecting()) && !owes_validation(step_));
  const Duration before = std::exchange(on_disk_, waits ? on_disk_ + kHeartbeatEvery : Duration(0));
  const Duration limit = kDiskAllowance * order_.job.cluster.stall_after;
  if (before <= limit && on_disk_ > limit)
    observer_(event::Warning{fmt::format("still waiting for the disk under {} after {:g} s",
                                         order_.job.output.dir, seconds(limit))});
}

void JobDriver::drop(PeerId peer, const std::string& cause) {
  membership_({peer, cause});
  lose(peer, cause);
}

void JobDriver::lose(PeerId peer, const std::string& cause) {
  const Candidate lost = std::move(candidates_.extract(peer).mapped());
  const std::optional<std::uint32_t> rank = round_ ? round_->rank_of(peer) : std::nullopt;
  const bool fencing = !round_ && !plan_;
  std::string awaited = rank ? round_->awaited_from(*rank) : "";
  if (fencing && !lost.report) {
    awaited = "its report of what it holds";
    --unreported_;
  }
  observer_(event::WorkerLost{lost.hello.name, cause, step_, awaited});
  if (!fencing && !rank && (!plan_ || std::ranges::count(plan_->members, peer) == 0)) return;
  gather_until_ = std::max(gather_until_, runtime().now() + kGatherTime);
  faulted_ = faulted_ || !lost.report || lost.report->started > 0;
  if (!fencing) set_back(fmt::format("{} was lost: {}", lost.hello.name, cause));
}

void JobDriver::let_go(PeerId peer) {
  observer_(event::WorkerLeft{candidates_.at(peer).hello.name});
  candidates_.erase(peer);
  membership_({peer});
}

void JobDriver::set_back(const std::string& cause) {
  if (++setbacks_ == kMostSetbacks) {
    return end(
        How::kFailed,
        failure(fmt::format("the job was set back {} times without getting past step {}; the last time, {}",
                            kMostSetbacks, furthest_, cause),
                "mend that, or save more often; --resume goes on from the last checkpoint"));
  }
  faulted_ = true;
  not_before_ = runtime().now() + pause_after(setbacks_);
  regroup();
}

// The report comes from the disk's queue, after the journal has it and nothing more is being published.
void JobDriver::end(How how, std::optional<Error> error) {
  if (std::exchange(ended_, true)) return;
  plan_.reset();
  round_.reset();
  reducer_.reset();
  engine_.disk().push([journal = journal_, job = order_.id, &runtime = runtime(), weak = weak_from_this(),
                       ended = event::Ended{how, checkpoint_, std::move(error)}] {
    try {
      journal->finish(job, ended);
    } catch (const Error& unrecorded) {
      // A restart takes the job up again, and comes to the same end.
      log_debug(unrecorded.what());
    }
    // Not as a message, which a driver that has crashed would drop.
    runtime.post([weak, ended] {
      if (const auto self = weak.lock()) self->observer_(ended);
    });
  });
}

}  // namespace lockstep
