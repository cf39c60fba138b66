#include "coordinator/job/checkpointer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "job/early_stop.h"

namespace lockstep {
namespace {

constexpr Duration kSaveRetry = std::chrono::seconds(1);
constexpr unsigned kMostSaveFailures = 10;
constexpr Duration kLeastWaitForRoom = std::chrono::seconds(60);

}  // namespace

Checkpointer::Checkpointer(Runtime& runtime, const JobOrder& order, const Validations& validations,
                           Address<JobEvent> observer)
    : runtime_(runtime),
      order_(order),
      validations_(validations),
      observer_(std::move(observer)),
      job_digest_(job_digest_of(order)),
      folder_(runtime.files(), order.job.output.dir, job_digest_),
      latest_(order.checkpoint),
      ended_at_(runtime.now()),
      last_saved_at_(ended_at_) {}

bool Checkpointer::has_saved(std::uint64_t step) const {
  const std::optional<checkpoint::ValidationRecord>& record = validations_.record();
  return step == latest_step() &&
         (!record || record->latest.step != step || (latest_ && has_own_validation(*latest_)));
}

void Checkpointer::on_began(bool for_the_first_time) {
  if (for_the_first_time) ended_at_ = runtime_.now();
  failures_.count = 0;
}

void Checkpointer::on_commit(std::uint64_t step) {
  failures_.count = 0;
  const auto is_up = [&](const Period& period) {
    return period.steps > 0 ? step % period.steps == 0 : has_passed(period);
  };
  const OutputSettings& output = order_.job.output;
  is_due_ = is_up(output.checkpoint_every) || (output.export_every && is_up(*output.export_every));
}

void Checkpointer::on_idle(std::uint64_t step) {
  if (has_saved(step) || (failures_.count > 0 && runtime_.now() < ended_at_ + kSaveRetry)) return;
  const OutputSettings& output = order_.job.output;
  is_due_ = is_due_ || has_passed(output.checkpoint_every) ||
            (output.export_every && has_passed(*output.export_every));
}

bool Checkpointer::has_passed(const Period& period) const {
  return period.steps == 0 && state_ == State::kIdle && runtime_.now() - ended_at_ >= period.time;
}

void Checkpointer::go_back_to(std::optional<checkpoint::Checkpoint> checkpoint) {
  latest_ = std::move(checkpoint);
  is_due_ = false;
}

// The order's own checkpoint may lie outside the job's folder.
std::function<std::optional<checkpoint::Checkpoint>(std::vector<std::string>&)> Checkpointer::search() const {
  return [folder = folder_, given = order_.checkpoint](std::vector<std::string>& warnings) {
    std::optional<checkpoint::Checkpoint> found = folder.latest_sound(warnings);
    if (!given || given->folder == folder.folder(given->progress.step)) return found;
    if (found && found->progress.step >= given->progress.step) return found;
    folder.verify(*given);
    return given;
  };
}

message::Save Checkpointer::begin(message::Generation generation,
                                  const checkpoint::TrainingProgress& progress, std::size_t owners) {
  state_ = State::kCollecting;
  is_due_ = false;
  began_at_ = runtime_.now();
  observer_(event::Saving{progress.step});
  // No name is used twice, even by another process: NFS may remember that an earlier draft is gone.
  draft_ = {
      folder_.draft_folder(progress.step, static_cast<std::uint64_t>(began_at_.time_since_epoch().count())),
      progress};
  draft_.shards.resize(owners);
  draft_.validation = validations_.record();
  files_.clear();
  return {generation, progress.step, draft_.folder};
}

bool Checkpointer::collect(std::uint32_t rank, message::Saved saved) {
  if (!awaits(rank) || saved.step != draft_.progress.step) return false;
  files_.emplace(rank, std::move(saved));
  return files_.size() == draft_.shards.size();
}

void Checkpointer::abandon() {
  if (state_ != State::kCollecting) return;
  state_ = State::kIdle;
  is_due_ = true;
}

std::function<Checkpointer::Outcome()> Checkpointer::publication(const std::string& processor) {
  state_ = State::kPublishing;
  checkpoint::Checkpoint draft{draft_.folder,          draft_.progress,    job_as_toml(order_.job),
                               order_.model.to_json(), order_.data_digest, processor};
  draft.sample_count = order_.sample_count;
  draft.job_digest = job_digest_;
  draft.validation = draft_.validation;
  Outcome outcome{draft.progress.step};
  for (const auto& [rank, saved] : files_) {
    if (saved.error && outcome.failure.empty())
      outcome = {outcome.step, {}, in_words(*saved.error), saved.error->disk_is_full()};
    for (const message::ShardFile& file : saved.files) draft.shards.push_back({file.size, file.checksum});
    draft.fingerprint += saved.fingerprint;
  }
  // By time, every checkpoint is exported, since each sets the clock back.
  const std::optional<Period>& every = order_.job.output.export_every;
  const bool exports = every && (every->steps == 0 || outcome.step % every->steps == 0);
  return [folder = folder_, export_it = exports ? order_.export_checkpoint : nullptr,
          keep = order_.job.output.keep, check_folder = order_.check_folder, draft, outcome]() mutable {
    try {
      if (check_folder) check_folder();
      if (outcome.failure.empty()) outcome.checkpoint = folder.publish(draft, keep);
    } catch (const Error& error) {
      outcome = {outcome.step, {}, in_words(error), error.disk_is_full()};
    }
    try {
      if (check_folder) check_folder();
      folder.clear_drafts();
    } catch (const Error& error) {
      // A dropped worker may still be writing into its draft. The next checkpoint clears that.
      log_debug(error.what());
    }
    if (export_it && outcome.checkpoint) export_it(*outcome.checkpoint);
    return outcome;
  };
}

void Checkpointer::finish(Outcome outcome, std::uint64_t present_step, Need need) {
  state_ = State::kIdle;
  ended_at_ = runtime_.now();
  if (outcome.checkpoint) {
    latest_ = std::move(outcome.checkpoint);
    failures_ = {};
    last_saved_at_ = began_at_;
    return observer_(event::Checkpointed{outcome.step, seconds(ended_at_ - began_at_)});
  }
  failures_ = {failures_.count, failures_.count == 0 ? ended_at_ : failures_.since, outcome.failure,
               outcome.disk_is_full};
  if (outcome.step != present_step || ++failures_.count == 1)
    observer_(
        event::Warning{fmt::format("the checkpoint of step {} failed: {}", outcome.step, outcome.failure)});
  if (failures_.count == kMostSaveFailures && !gives_up(need))
    observer_(event::Warning{fmt::format("waiting for room on the disk under {}", order_.job.output.dir)});
}

Checkpointer::Verdict Checkpointer::insist_on(std::uint64_t step, Need need) {
  if (state_ != State::kIdle) return Verdict::kWait;
  is_due_ = false;
  if (gives_up(need)) return Verdict::kGiveUp;
  if (has_saved(step)) return Verdict::kSaved;
  return failures_.count == 0 || runtime_.now() >= ended_at_ + kSaveRetry ? Verdict::kBegin : Verdict::kWait;
}

// Someone can make room on a full disk, so a job that has steps left waits for that. At its end, it waits for
// as long as it would take to do the unsaved steps again.
bool Checkpointer::gives_up(Need need) const {
  if (failures_.count < kMostSaveFailures) return false;
  if (need == Need::kAtOnce || !failures_.disk_is_full) return true;
  const Duration patience = std::max(kLeastWaitForRoom, failures_.since - last_saved_at_);
  return need == Need::kToEnd && ended_at_ - failures_.since >= patience;
}

Error Checkpointer::why_it_gave_up(std::uint64_t step) const {
  return failure(fmt::format("cannot write the checkpoint of step {}: {}", step, failures_.cause),
                 std::string(failures_.disk_is_full ? "make room on the disk" : "mend that") +
                     "; --resume goes on from the last checkpoint");
}

}  // namespace lockstep
