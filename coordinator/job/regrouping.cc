// The part of JobDriver that leads from one generation to the next.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "coordinator/job/job_driver.h"
#include "coordinator/job/processor.h"
#include "coordinator/job/step_rules.h"
#include "replication/horizon.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// How long a restarted coordinator waits for members whose slots have a copy on those that are back.
constexpr Duration kReturnTime = 2s;
constexpr Duration kJournalRetry = 1s;
constexpr unsigned kMostJournalFailures = 60;

// The order's own checkpoint may lie outside the job's folder.
std::optional<Checkpoint> latest_checkpoint(const CheckpointDir& shelf,
                                            const std::optional<Checkpoint>& given,
                                            std::vector<std::string>& warnings) {
  std::optional<Checkpoint> found = shelf.latest_sound(warnings);
  if (!given || given->folder == shelf.folder(given->progress.step)) return found;
  if (found && found->progress.step >= given->progress.step) return found;
  shelf.verify(*given);
  return given;
}

Processor processor_of(const message::Hello& hello) { return {hello.processor, hello.classes}; }

}  // namespace

std::size_t JobDriver::staying() const {
  return static_cast<std::size_t>(std::ranges::count_if(
      candidates_, [](const auto& candidate) { return !candidate.second.hello.draining; }));
}

bool JobDriver::computes(const message::Hello& hello) const {
  return order_.job.cluster.mixed || processor_of(hello).matches(processor_);
}

std::size_t JobDriver::fewest_workers() const {
  return std::clamp<std::size_t>(order_.job.cluster.min_workers, 1, order_.job.cluster.workers);
}

bool JobDriver::an_owner_drains() const {
  return std::ranges::any_of(candidates_, [&](const auto& candidate) {
    return candidate.second.hello.draining && round_->rank_of(candidate.first);
  });
}

bool JobDriver::wants_regroup() const {
  if (staying() == 0) return false;
  if (provisional_ || an_owner_drains() || round_->owners() > order_.job.cluster.workers) return true;
  return candidates_.size() > round_->owners() &&
         std::ranges::any_of(candidates_, [&](const auto& candidate) {
           const message::Hello& hello = candidate.second.hello;
           return !hello.draining && !round_->rank_of(candidate.first) &&
                  (round_->owners() < order_.job.cluster.workers ||
                   (!round_->can_train() && computes(hello)));
         });
}

void JobDriver::regroup() {
  if (!round_ && !plan_) return;
  if (round_ && round_->collecting()) {
    saving_ = false;
    save_due_ = true;
  }
  plan_.reset();
  round_.reset();
  reducer_.reset();
  quiet_ = {};
  ++generation_;
  unreported_ = candidates_.size();
  for (auto& [peer, candidate] : candidates_) {
    candidate.report.reset();
    network_.send(peer, message::Fence{generation()});
  }
}

void JobDriver::say_waiting(std::size_t workers) {
  if (std::exchange(said_waiting_, workers) != workers) observer_(event::Waiting{workers, fewest_workers()});
}

bool JobDriver::may_start(bool has_state) {
  const Moment now = runtime().now();
  const Duration return_time = has_state ? kReturnTime : Duration(order_.job.cluster.stall_after);
  if (now < not_before_ || (!expected_back_.empty() && now < opened_at_ + return_time)) return false;
  if (has_state) return true;
  const std::size_t present = staying();
  if (present < order_.job.cluster.workers && now < gather_until_) return false;
  for (auto next = candidates_.begin(); next != candidates_.end();) {
    if (const auto& [peer, candidate] = *next++; candidate.hello.draining) let_go(PeerId{peer});
  }
  if (present < fewest_workers()) say_waiting(present);
  return present >= fewest_workers();
}

// A step before it does not, nor one past a validation whose own checkpoint has been damaged.
bool JobDriver::follows_the_checkpoint(std::uint64_t step) const {
  const std::uint64_t every = order_.job.train.eval_every;
  const std::uint64_t saved = checkpoint_ ? checkpoint_->progress.step : 0;
  return step >= saved && (!order_.validate || step <= (saved / every + 1) * every);
}

void JobDriver::plan() {
  if (unreported_ > 0) return;
  std::vector<message::Fenced> reports;
  reports.reserve(candidates_.size());
  for (const auto& [peer, candidate] : candidates_)
    reports.push_back(candidate.report.value_or(message::Fenced{}));
  std::optional<Recovery> recovery = find_recovery(reports, ran_, verdicts_);
  if (recovery && !follows_the_checkpoint(recovery->tally.step)) recovery.reset();
  // After a restart, workers that are on their way back may hold steps that are worth saving.
  const bool awaits_members =
      !expected_back_.empty() && runtime().now() < opened_at_ + order_.job.cluster.stall_after;
  if (!recovery && stopping_) return awaits_members ? void() : end(event::Ended::How::kStopped);
  if (!may_start(recovery.has_value())) return;

  const Plan& plan = plan_.emplace(choose_members(recovery));
  expected_back_.clear();
  const message::Hello& first = candidates_.at(plan.members[0]).hello;
  const std::string offered = processor_of(first).record(order_.job.train.precision);
  if (processor_of(first).matches(processor_)) processor_ = offered;
  if (!begun_ && !computes(first)) {
    throw bad_input(order_.job.origin_of("cluster.device"),
                    fmt::format("the job has run on {}, and {} has {}, whose bits differ", processor_,
                                first.name, offered),
                    "use a machine for which lockstep doctor shows that class, or set cluster.mixed = true, "
                    "which gives up repeatability");
  }
  GenerationRecord record{generation_, processor_};
  for (const PeerId peer : plan.members) record.members.push_back(candidates_.at(peer).hello.address);
  // The queue puts this after any checkpoint that is being published. The first start trusts its order.
  offload(engine_.disk(),
          [journal = journal_, shelf = shelf_, job = order_.id, given = order_.checkpoint,
           looks = !recovery && (generation_ > 1 || !order_.checkpoint), record = std::move(record)] {
            Journalled journalled{record.number, given};
            if (looks) journalled.checkpoint = latest_checkpoint(shelf, given, journalled.warnings);
            try {
              journal->record(job, record);
            } catch (const Error& error) {
              journalled.error = error;
            }
            return journalled;
          });
}

// If all are leaving, they stay on as owners until there is a checkpoint.
JobDriver::Plan JobDriver::choose_members(const std::optional<Recovery>& recovery) {
  struct Choice {
    PeerId peer;
    const Candidate* candidate;
    std::optional<std::vector<message::Verdict>> catch_up;
  };
  std::vector<Choice> choices;
  choices.reserve(candidates_.size());
  for (const auto& [peer, candidate] : candidates_)
    choices.push_back({peer, &candidate, recovery ? recovery->catch_up[choices.size()] : std::nullopt});
  const std::size_t stayers = staying();
  std::ranges::sort(choices, {}, [&](const Choice& choice) {
    const message::Hello& hello = choice.candidate->hello;
    return std::tuple(hello.draining, stayers > 0 && !computes(hello), !choice.catch_up, choice.peer);
  });
  const auto has_state = [](const Choice& choice) { return choice.catch_up.has_value(); };
  const auto willing =
      stayers > 0 ? stayers : static_cast<std::size_t>(std::ranges::count_if(choices, has_state));

  Plan plan{.owners = std::min<std::size_t>(willing, order_.job.cluster.workers)};
  if (recovery) plan.recovery = {recovery->tally};
  std::vector<Holder> holders;
  for (Choice& choice : choices) {
    const Candidate& candidate = *choice.candidate;
    if (plan.members.size() >= plan.owners && !choice.catch_up) {
      if (candidate.hello.draining) let_go(choice.peer);
      continue;
    }
    plan.members.push_back(choice.peer);
    Holder& holder = holders.emplace_back(Holder{candidate.hello.host});
    if (choice.catch_up && candidate.report)
      holder = {holder.host, slot_set(candidate.report->held), slot_set(candidate.report->owned)};
    if (plan.recovery) plan.recovery->catch_up.push_back(std::move(choice.catch_up));
  }
  plan.placing = place_evenly(holders, plan.owners, order_.job.cluster.replicas);

  // After a fault, training comes first. The copies are restored once it has made a step.
  std::optional<Placing> as_held;
  if (begun_ && faulted_ && plan.placing.moves > 0 && order_.job.cluster.replicas > 1 &&
      plan.owners == holders.size())
    as_held = place_as_held(holders);
  provisional_ = as_held.has_value();
  if (as_held) plan.placing = std::move(*as_held);
  return plan;
}

void JobDriver::on(Journalled journalled) {
  if (!plan_ || journalled.generation != generation_) return;
  const Plan plan = std::move(*plan_);
  if (journalled.error) {
    if (++journal_failures_ >= kMostJournalFailures && !names_full_disk(journalled.error->cause()))
      throw Error(*journalled.error);
    if (journal_failures_ == 1) observer_(event::Warning{journalled.error->cause() + "; trying again"});
    not_before_ = runtime().now() + kJournalRetry;
    return regroup();
  }
  plan_.reset();
  journal_failures_ = 0;
  for (std::string& warning : journalled.warnings) observer_(event::Warning{std::move(warning)});
  if (!plan.recovery) {
    checkpoint_ = std::move(journalled.checkpoint);
    save_due_ = false;
    verdicts_.clear();
  }
  start(plan);
}

// All members must make NCCL's calls in one order, which staleness would not keep. And NCCL refuses two ranks
// on one GPU. Its connections have no key, so it goes between hosts only on a trusted network.
bool JobDriver::suits_nccl(const Plan& plan) const {
  const Staleness staleness = order_.job.train.staleness;
  if (!nccl_allowed_ || order_.job.cluster.reduce != Reduce::kSharded || staleness.steps > 0 ||
      staleness.async)
    return false;
  std::set<std::string> gpus;
  std::set<std::string> hosts;
  for (const PeerId peer : std::span(plan.members).first(plan.owners)) {
    gpus.insert(candidates_.at(peer).hello.gpu);
    hosts.insert(candidates_.at(peer).hello.host);
  }
  return plan.owners > 1 && gpus.size() == plan.owners && !gpus.contains("") &&
         (hosts.size() == 1 || order_.trusted_network);
}

void JobDriver::start(const Plan& plan) {
  message::Start start{generation(), job_as_toml(order_.job), order_.model.to_json(), order_.samples};
  start.owner_count = static_cast<std::uint32_t>(plan.owners);
  start.owners = Array<std::uint16_t>::copy_of(plan.placing.owners);
  start.copies = Array<std::uint16_t>::copy_of(plan.placing.copies);
  start.nccl = suits_nccl(plan);
  if (plan.recovery) {
    start.sources = Array<std::uint16_t>::copy_of(plan.placing.sources);
    start.tally = plan.recovery->tally;
  } else if (checkpoint_) {
    start.checkpoint = checkpoint_->folder;
    start.tally = tally_of(checkpoint_->progress);
    // A job that failed for its skips gets as many again when it is resumed.
    if (order_.checkpoint && order_.checkpoint->progress.step == start.tally.step)
      start.tally.skipped_in_a_row %= kMostSkipsInARow;
  }
  std::erase_if(verdicts_,
                [&](const message::Verdict& verdict) { return verdict.after.step > start.tally.step; });

  std::vector<Round::Member> members;
  for (const PeerId peer : plan.members) {
    const message::Hello& hello = candidates_.at(peer).hello;
    members.push_back({peer, hello.name, computes(hello)});
    start.addresses.push_back(hello.address);
  }
  for (; start.rank < members.size(); ++start.rank) {
    const auto catch_up = plan.recovery ? plan.recovery->catch_up[start.rank] : std::nullopt;
    start.keep = catch_up.has_value();
    start.verdicts = catch_up.value_or(std::vector<message::Verdict>());
    network_.send(members[start.rank].peer, start);
  }
  round_ = std::make_unique<Round>(network_, order_, observer_, generation(), std::move(members), plan.owners,
                                   progress_of(start.tally));
  unannounced_ = {.step = start.tally.step,
                  .processor = processor_,
                  .workers = plan.owners,
                  .slots_moved = plan.placing.moves};
  quiet_ = {};

  if (order_.job.cluster.reduce != Reduce::kCoordinator) return;
  const WeightLayout layout = order_.model.graph(0)->weights;
  reducer_ = std::make_shared<Reducer>(
      runtime(), address<Crashed>(), engine_.owning(),
      Reducer::Setup{engine_.kernels(), layout,
                     Placement(plan.owners, plan.placing.owners, plan.placing.copies, layout.dense_size),
                     static_cast<std::uint32_t>(order_.job.train.lanes),
                     Horizon(order_.job.train.staleness).window},
      start.tally.step, address<Reducer::Summed>());
}

}  // namespace lockstep
