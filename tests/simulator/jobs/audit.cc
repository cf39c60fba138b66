#include "tests/simulator/jobs/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "job/batch_schedule.h"
#include "job/early_stop.h"
#include "tests/simulator/jobs/job_maker.h"
#include "worker/trainer/lookahead.h"

namespace lockstep::sim::jobs {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

// Both are far beyond any fault's length and any timeout.
constexpr Duration kLongestStandstill = 5min;
constexpr Duration kLongestJob = 2h;
constexpr unsigned kMostFruitlessBeginnings = 40;

bool has(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

// By their bits, since a skipped step's are not numbers.
bool same(double a, double b) { return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b); }

bool same(const event::Stepped& a, const event::Stepped& b) {
  return same(a.loss, b.loss) && same(a.gradient_norm, b.gradient_norm) && a.skipped == b.skipped &&
         a.samples == b.samples && a.progress == b.progress && a.fingerprint == b.fingerprint;
}

}  // namespace

Audit::Audit(World& world, const JobOrder& order, const Record* reference)
    : Findings(world.scheduler),
      world_(world),
      order_(order),
      reference_(reference),
      fewest_workers_(order.job.cluster.min_workers) {}

Cluster::Observer Audit::observer() {
  return {
      .on_event =
          [this](const JobEvent& event) { std::visit([&](const auto& typed) { hear(typed); }, event); },
      .on_start = [this](const Process& process) { meet(process); },
      .on_resume = [this](const auto& checkpoint, const auto& damage) { check_resume(checkpoint, damage); },
      .on_error_exit =
          [this](const Process& process, const Error& error) {
            note("workers_gave_up", fmt::format("{} gives up: {}", process.name(), error.cause()));
            if (!has(error.cause(), "lost the coordinator") && !has(error.cause(), "coordinator dropped"))
              violate(process.name() + " crashed: " + error.cause());
          }};
}

void Audit::witness(Fault fault, const std::string& target) {
  count(name_of(fault));
  stirred_at_ = world_.scheduler.now();
  if (fault == Fault::kCorruptCheckpoint) {
    corrupted_.insert(target);
    saved_step_ = 0;
  }
  if (fault == Fault::kResizeJob)
    fewest_workers_ = std::min<std::uint64_t>(fewest_workers_, std::stoul(target));
  if (fault == Fault::kKillCoordinator && follows_validation(order_.job))
    has_lost_a_validation_ = record_.validations.lower_bound(saved_step_) != record_.validations.end();
  if (fault == Fault::kFlipBit) faulty_ = target;
  if (fault == Fault::kFillDisk) disk_was_full_ = true;
  if (fault == Fault::kStopJob || fault == Fault::kStopAndDrainAll) stop_was_asked_ = true;
  if (!is_harmful(fault)) return;
  harms_.insert(fault);
  ++harmful_faults_;
}

void Audit::meet(const Process& process) {
  hosts_[process.name()] = process.host();
  if (!process.name().starts_with("coordinator")) return;
  joined_.clear();
  period_ = {};
  fruitless_beginnings_ = 0;
}

bool Audit::is_over() {
  const Moment now = world_.scheduler.now();
  if (now - stirred_at_ > kLongestStandstill) violate(fmt::format("the job hangs after step {}", step_));
  if (now.time_since_epoch() > kLongestJob) violate("the job goes round in circles");
  return !violation().empty() || last_checkpoint_;
}

const char* Audit::bar_to_going_back() const {
  if (harms_.empty()) return "nothing had failed";
  if (has_lost_a_validation_) return nullptr;
  if (harmful_faults_ == 1 && harms_.contains(Fault::kKillCoordinator))
    return "only the coordinator had died";
  const std::vector<std::size_t>& lost_on = period_.lost_on;
  if (period_.workers == 0 || period_.errors) return nullptr;
  if (lost_on.empty()) return "no worker was lost";
  if (period_.has_two_copies && lost_on.size() == 1) return "there were two copies, and one worker was lost";
  if (period_.has_two_copies && period_.spans_hosts && std::set(lost_on.begin(), lost_on.end()).size() == 1)
    return "there were two copies, and one host of several was lost";
  return nullptr;
}

void Audit::hear(const event::Began& began) {
  const bool went_back = began.step < step_;
  note(went_back ? "rollbacks" : (began.recovery ? "recoveries_in_place" : "other_beginnings"),
       fmt::format("training begins at step {} on {} workers", began.step, began.workers));
  // A coordinator that dies may have reported steps whose commits reached no worker.
  const std::uint64_t in_flight = harms_.contains(Fault::kKillCoordinator) && period_.workers == 0
                                      ? Lookahead(order_.job.train.staleness).window + 1
                                      : 0;
  if (const char* bar = bar_to_going_back(); bar != nullptr && began.step + in_flight < step_)
    violate(fmt::format("the job went back from step {} to {}, though {}", step_, began.step, bar));
  if (began.step < saved_step_)
    violate(
        fmt::format("the job went back to step {}, past the checkpoint of step {}", began.step, saved_step_));
  if (++fruitless_beginnings_ > kMostFruitlessBeginnings)
    violate("a fault keeps coming back, and the job does not fail");
  step_ = began.step;
  has_lost_a_validation_ = false;

  std::set<std::size_t> hosts;
  for (const std::string& name : joined_) hosts.insert(hosts_.at(name));
  // After a recovery the copies may be restored later, by another beginning.
  period_ = {order_.job.cluster.replicas == 2 && began.workers > 1 && !began.recovery,
             joined_.size() == began.workers && hosts.size() > 1, began.workers};
}

void Audit::hear(const event::Stepped& stepped) {
  const std::uint64_t step = stepped.progress.step;
  note(stepped.skipped ? "steps_skipped" : "steps", fmt::format("step {} is done", step));
  stirred_at_ = world_.scheduler.now();
  if (step != step_ + 1) violate(fmt::format("step {} follows step {}", step, step_));
  if (period_.workers < fewest_workers_) violate("the job trains below min_workers");
  step_ = step;
  if (record_.steps.insert_or_assign(step, stepped).second) fruitless_beginnings_ = 0;
  if (repeats_reference() && !same(stepped, reference_->steps.at(step)))
    violate(fmt::format("step {} differs from the undisturbed run's", step));
}

void Audit::hear(const event::Saving& saving) { note("saves", fmt::format("saving step {}", saving.step)); }

void Audit::hear(const event::Checkpointed& saved) {
  note("checkpoints", fmt::format("step {} is saved", saved.step));
  const std::string folder = fmt::format("/step-{}/", saved.step);
  // With early stopping, a checkpoint also needs the earlier one of its best step.
  const bool needs_others = order_.job.train.early_stop.patience > 0;
  if (std::ranges::none_of(corrupted_,
                           [&](const std::string& path) { return needs_others || has(path, folder); }))
    saved_step_ = saved.step;
}

void Audit::hear(const event::Warning& warning) {
  if (has(warning.text, "is damaged")) return check_damage(warning.text);
  note("warnings", "warning: " + warning.text);
  if (harms_.empty()) violate("nothing had failed, and the job warned: " + warning.text);
  if (has(warning.text, "internal check") || has(warning.text, "a peer sent") ||
      has(warning.text, "the coordinator "))
    violate("an actor crashed: " + warning.text);
  if (has(warning.text, "trying again")) period_.errors = true;
}

void Audit::hear(const event::Waiting& waiting) {
  note("waits", fmt::format("waiting, with {} of {} workers", waiting.workers, waiting.needed));
}

void Audit::hear(const event::WorkerJoined& joined) {
  note("joins", joined.name + " joins");
  joined_.insert(joined.name);
}

void Audit::hear(const event::Draining& draining) { note("drains", draining.name + " drains"); }

void Audit::hear(const event::WorkerLeft& left) {
  note("workers_left", left.name + " is let go");
  joined_.erase(left.name);
  if (joined_.empty()) period_ = {};  // All that is left is a checkpoint.
}

void Audit::hear(const event::WorkerLost& lost) {
  note("workers_lost", fmt::format("{} is dropped: {}", lost.name, lost.cause));
  joined_.erase(lost.name);
  period_.lost_on.push_back(hosts_.at(lost.name));
  if (lost.is_faulty) {
    count("faulty_workers_caught");
    period_.errors = true;
    if (lost.name != faulty_)
      violate(fmt::format("{} computes rightly, and was dropped: {}", lost.name, lost.cause));
  }
  if (harms_.empty()) violate(fmt::format("{} was sound, and was dropped: {}", lost.name, lost.cause));
}

void Audit::hear(const event::LanesShared& shared) {
  note("lanes_shared_anew", fmt::format("lanes from step {}: {}", shared.step, shared.lanes));
}

bool Audit::is_excused(const Error& error) const {
  if (has(error.cause(), "set back"))
    return harms_.contains(Fault::kCrashLoop) && has(error.cause(), "was lost");
  return disk_was_full_ && has(error.cause(), "No space left");
}

void Audit::hear(const event::Validated& validated) {
  const auto& [step, values] = validated.record.latest;
  note("validations", fmt::format("step {} is validated", step));
  record_.validations[step] = values;
  if (repeats_reference() &&
      !(reference_->validations.contains(step) && reference_->validations.at(step) == values))
    violate(fmt::format("the validation of step {} differs from the undisturbed run's", step));
}

void Audit::hear(const event::Ended& ended) {
  if (ended.how == How::kDone) {
    last_checkpoint_ = ended.checkpoint;
    if (ended.test) record_.test_loss = ended.test->loss;
    if (ended.test && repeats_reference() && !same(ended.test->loss, reference_->test_loss.value_or(0)))
      violate("the test differs from the undisturbed run's");
    if (!last_checkpoint_) violate("the job is done, and has no checkpoint");
  } else if (ended.error) {
    note("failures", "the job fails: " + ended.error->cause());
    if (!is_excused(*ended.error)) violate("the job failed: " + ended.error->cause());
  } else {
    note("stops", "the job stops");
    if (!stop_was_asked_) violate("the job stopped unasked");
  }
}

void Audit::check_resume(const std::optional<checkpoint::Checkpoint>& checkpoint,
                         const std::vector<std::string>& damage) {
  note("resumes", fmt::format("the run resumes from step {}", checkpoint ? checkpoint->progress.step : 0));
  disk_was_full_ = world_.disk.is_full();
  for (const std::string& warning : damage) check_damage(warning);
  if ((checkpoint ? checkpoint->progress.step : 0) < saved_step_)
    violate(fmt::format("the checkpoint of step {} is gone", saved_step_));
}

void Audit::check_damage(const std::string& warning) {
  note("damaged_checkpoints", warning);
  if (std::ranges::none_of(corrupted_, [&](const std::string& path) { return has(warning, path); }))
    violate("with no corruption, " + warning);
}

void Audit::check_the_end() {
  if (!violation().empty()) return;
  if (!last_checkpoint_) return violate("nothing is left to happen, and the job is not done");
  const std::uint64_t total_steps = BatchSchedule(order_.job.train, order_.sample_count).total_steps();
  if (!is_final(order_.job.train, *last_checkpoint_, total_steps))
    return violate("the job is done before its last step");
  if (repeats_reference() && record_.validations.size() != reference_->validations.size())
    return violate("a validation was left out");
  record_.fingerprint = last_checkpoint_->fingerprint;
  if (repeats_reference() && record_.fingerprint != reference_->fingerprint)
    return violate("the fingerprint differs from the undisturbed run's");

  const std::unique_ptr<storage::Files> files = world_.disk.mount(0);
  const std::string path = std::string(kRunFolder) + "/model.safetensors";
  checkpoint::CheckpointDir(*files, kRunFolder).verify(*last_checkpoint_);
  model_file::write_model_file(*files, model_of(*files, *last_checkpoint_), path);
  const Bytes model = files->map(path);
  record_.model_file = hash128(model.data(), model.size());
  if (repeats_reference() && record_.model_file != reference_->model_file)
    return violate("the model file differs from the undisturbed run's");
  if (last_checkpoint_->progress.step < total_steps) return note("early_stops", "the job has stopped early");
  std::set<std::uint64_t> skipped;
  for (const auto& [step, stepped] : (reference_ != nullptr ? *reference_ : record_).steps) {
    if (stepped.skipped) skipped.insert(step - 1);
  }
  check_sample_counts(order_, read_model_file(*files, path), skipped);
}

}  // namespace lockstep::sim::jobs
