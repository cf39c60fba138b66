#include "coordinator/queue/active_job.h"

#include <fmt/format.h>

#include <csignal>

#include "coordinator/queue/names.h"

namespace lockstep::service {
namespace {

constexpr unsigned kMostCrashes = 3;
constexpr unsigned kMostDeaths = 5;
// The process reports twice a second while it trains, whatever its workers do.
constexpr unsigned kMostSecondsUnheard = 150;
constexpr unsigned kSecondsBetweenSaves = 30;

}  // namespace

void ActiveJob::note(const std::string& message, const std::string& node) const {
  setting_.ledger.note({message, entry_.id, node, entry_.progress.value("steps", std::uint64_t{0})});
}

// It tries until the disk takes it, each time with the record as it then is.
void ActiveJob::save(const Task& then) {
  JobEntry entry = entry_;
  entry.state = end_.value_or(entry.state);
  ++saves_;
  unsaved_seconds_ = 0;
  const auto self = shared_from_this();
  setting_.ledger.with_store(
      [self, entry, then](QueueStore& store) -> Task {
        store.update(entry);
        return [self, then] {
          --self->saves_;
          if (then) then();
          self->setting_.changed();
        };
      },
      [self, then](const Error& error) {
        self->note(fmt::format("warning: {}; trying again", error.cause()));
        self->setting_.loop.after(std::chrono::seconds(2), [self, then] {
          --self->saves_;
          // A later save has stored its end, and it may have been resumed since.
          if (!self->is_over()) self->save(then);
        });
      });
}

std::string ActiveJob::hindrance() const {
  if (phase_ == Phase::kWaiting || phase_ == Phase::kTraining) return "";
  return phase_ < Phase::kTraining ? "it is reading its data" : "it is writing its results";
}

void ActiveJob::start() {
  if (phase_ != Phase::kWaiting || pausing_) return;
  phase_ = Phase::kStarting;
  if (entry_.state == JobState::kQueued) entry_.state = JobState::kRunning;
  if (entry_.started == 0) entry_.started = unix_time();
  ++entry_.starts;
  if (entry_.salt.empty()) {
    setting_.ledger.remove_journal(entry_.id);  // What it says of workers is stale.
    entry_.salt = Token::generate().text();
  }
  // Workers that began under another --network must not go on under this one.
  key_ = setting_.token
             .derive(job_key_name(entry_.id), fmt::format("{} {}", entry_.salt, setting_.trusted_network))
             .text();
  save([this] {
    if (phase_ == Phase::kStarting && !process_) launch();
  });
}

void ActiveJob::launch() {
  note(entry_.claimed ? "taking the job up again" : "starting");
  const Json brief = {{"id", entry_.id},
                      {"job", Json::parse(submission_)},
                      {"entry", as_json(entry_)},
                      {"roots", setting_.roots},
                      {"rooms", entry_.claimed ? Json::array() : setting_.rooms()},
                      {"key", key_},
                      {"trusted_network", setting_.trusted_network},
                      {"journal", setting_.ledger.journal_of(entry_.id)}};
  phase_ = Phase::kReading;
  outcome_ = nullptr;
  exchange_.clear();
  staffed_ = 0;
  try {
    const Descriptor calls = calls_.emplace(setting_.loop).take_far_end();
    process_ = std::make_unique<ChildLink>(
        setting_.loop, "drive", fmt::format("job-{}", entry_.id), brief,
        [this](const Json& event) { hear(event); }, [this](const std::string& how) { on_exit(how); },
        calls.get());
  } catch (const Error& error) {
    fail(error);
  }
}

bool ActiveJob::take(Call& call) {
  if (phase_ != Phase::kTraining || !calls_) return false;
  calls_->forward(std::move(call));
  return true;
}

void ActiveJob::hear(const Json& event) {
  const std::string kind = event.at("event");
  silent_seconds_ = 0;
  if (kind == "log") {
    Note line = Note::from(event);
    line.job = entry_.id;
    setting_.ledger.note(line);
  } else if (kind == "exchange") {
    exchange_ = event.at("folder");
    setting_.changed();
  } else if (kind == "ready") {
    become_ready(event);
  } else if (kind == "progress") {
    hear_progress(event);
  } else if (kind == "dropped") {
    setting_.dropped(entry_.id, event.at("member"));
  } else if (kind == "trained") {
    phase_ = Phase::kFinishing;
    setting_.changed();
  } else {
    outcome_ = event;
  }
}

void ActiveJob::become_ready(const Json& event) {
  phase_ = Phase::kRecording;
  paths_ = event.at("paths");
  entry_.claimed = true;
  // If no checkpoint has fixed the kind of processor, a journal may have.
  if (const std::string processor = event.at("processor"); !processor.empty())
    entry_.wants.processor = processor;
  save([this, start = entry_.starts] {
    if (phase_ != Phase::kRecording || entry_.starts != start) return;
    phase_ = Phase::kTraining;
    if (entry_.state == JobState::kCancelling) stop();
  });
}

void ActiveJob::hear_progress(const Json& event) {
  const Json recoveries = entry_.progress.value("recoveries", Json(0));
  entry_.progress.update(event.at("progress"));
  times_ = event.at("times");
  if (const std::uint64_t step = entry_.progress.at("steps"); step > furthest_) {
    furthest_ = step;
    crashes_ = 0;
    deaths_.clear();
  }
  const std::string processor = event.at("processor");
  const bool settles_processor =
      !processor.empty() && std::exchange(entry_.wants.processor, processor) != processor;
  if (settles_processor || recoveries != entry_.progress.at("recoveries") ||
      unsaved_seconds_ > kSecondsBetweenSaves)
    save();
}

void ActiveJob::on_exit(const std::string& how) {
  process_.reset();
  calls_.reset();
  times_ = Json::array();
  entry_.progress["workers"] = 0;
  if (outcome_.is_null()) {
    phase_ = Phase::kWaiting;
    if (++crashes_ >= kMostCrashes) {
      return fail(failure(
          fmt::format("the job's process on the coordinator {}, {} times over", how, kMostCrashes),
          "see whether that machine ran out of memory; `lockstep resume` goes on from the last checkpoint"));
    }
    note("warning: the job's process " + how);
    return pausing_ ? requeue() : start();
  }
  const Json summary = outcome_.value("summary", Json());
  const std::string state = summary.is_null() ? "failed" : summary.at("state");
  if (state == "stopped" && entry_.state != JobState::kCancelling) return requeue();
  if (state != "stopped") entry_.summary = summary;
  entry_.error = outcome_.value("error", Json());
  if (state == "failed") return end(JobState::kFailed);
  end(state == "done" ? JobState::kDone : JobState::kCancelled);
}

void ActiveJob::requeue() {
  if (entry_.state == JobState::kCancelling) return end(JobState::kCancelled);
  process_.reset();
  phase_ = Phase::kWaiting;
  entry_.state = JobState::kQueued;
  entry_.salt.clear();
  key_.clear();
  note("back in the queue");
  save();
}

void ActiveJob::end(JobState state) {
  process_.reset();
  phase_ = Phase::kEnding;
  end_ = state;
  entry_.ended = unix_time();
  entry_.salt.clear();
  key_.clear();
  note(entry_.error.is_null() ? name_of(state) : error_from(entry_.error).what());
  save([this, state] {
    entry_.state = state;
    setting_.ledger.remove_journal(entry_.id);
  });
  setting_.changed();
}

// Workers may hold steps that no checkpoint has, if a process before this one answered them.
void ActiveJob::stop() {
  if (phase_ == Phase::kTraining)
    return process_->say({{"stop", entry_.state == JobState::kCancelling ? "cancelled" : "stopped"}});
  if (phase_ < Phase::kTraining && (pausing_ || phase_ == Phase::kWaiting || !entry_.claimed)) requeue();
}

void ActiveJob::cancel(const Task& recorded) {
  if (phase_ != Phase::kEnding && std::exchange(entry_.state, JobState::kCancelling) != JobState::kCancelling)
    stop();
  save(recorded);
}

void ActiveJob::pause() {
  if (!std::exchange(pausing_, true) && phase_ != Phase::kWaiting) stop();
}

void ActiveJob::fail(const Error& error) {
  if (phase_ == Phase::kTraining) {
    phase_ = Phase::kFinishing;
    return process_->say({{"fail", as_json(error)}});
  }
  entry_.error = as_json(error);
  end(JobState::kFailed);
}

void ActiveJob::scale(std::uint64_t workers, const Task& recorded) {
  note(fmt::format("scaling from {} to {} workers", entry_.wants.workers, workers));
  entry_.wants.workers = workers;
  save(recorded);
}

void ActiveJob::staff(std::size_t workers) {
  workers = std::max<std::size_t>(workers, entry_.wants.least());
  if (phase_ == Phase::kTraining && std::exchange(staffed_, workers) != workers)
    process_->say({{"workers", workers}});
}

void ActiveJob::refused_by(const std::string& node, const std::string& cause) {
  refusals_[node] = cause;
  note(fmt::format("warning: {} cannot serve this job: {}", node, cause), node);
}

void ActiveJob::worker_died(const std::string& node, const std::string& how) {
  note(fmt::format("warning: the job's process on {} {}", node, how), node);
  if (++deaths_[node] >= kMostDeaths)
    refused_by(node,
               fmt::format("the job's process ended {} times, and the last time it {}", kMostDeaths, how));
}

void ActiveJob::tick() {
  ++unsaved_seconds_;
  if (phase_ != Phase::kTraining || ++silent_seconds_ != kMostSecondsUnheard) return;
  note(fmt::format("warning: the job's process has said nothing for {} s", kMostSecondsUnheard));
  process_->signal(SIGKILL);
}

}  // namespace lockstep::service
