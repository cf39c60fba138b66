#include "coordinator/queue/intake.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::service {
namespace {

constexpr std::size_t kMostPending = 256;
constexpr std::size_t kMostChecks = 4;
constexpr std::size_t kLongestKey = 256;
// Data that shows no fault in this long is taken on trust. The job reads it whole when it starts.
constexpr unsigned kSecondsForData = 10;
constexpr unsigned kSecondsToParse = 30;

}  // namespace

void Intake::submit(const Json& request, Answer answer) {
  const std::string key = request.at("key");
  const auto printable = [](unsigned char letter) { return letter >= ' '; };
  if (key.empty() || key.size() > kLongestKey || !std::ranges::all_of(key, printable))
    throw bad_input({"--key"}, fmt::format("a key is 1 to {} bytes of plain text", kLongestKey));
  if (const auto found = pending_.find(key); found != pending_.end()) {
    if (found->second.answers.size() >= kMostPending) throw failure("too many requests have this key");
    return found->second.answers.push_back(std::move(answer));
  }
  if (pending_.size() >= kMostPending)
    throw failure(fmt::format("the coordinator is checking {} other jobs", kMostPending), "try again");

  Pending pending{{std::move(answer)},
                  submission_from(request.at("job")),
                  {.key = key, .priority = request.at("priority")}};
  pending_.emplace(key, std::move(pending));
  ledger_.with_store(
      [this, key](QueueStore& store) -> Task {
        if (const auto earlier = store.find(key))
          return [this, key, entry = earlier->entry] { accept(key, entry, true); };
        return [this, key] {
          unchecked_.push_back(key);
          start_checks();
        };
      },
      [this, key](const Error& error) { refuse(key, error); });
}

void Intake::start_checks() {
  while (checking_ < kMostChecks && !unchecked_.empty()) {
    const std::string key = std::move(unchecked_.front());
    unchecked_.pop_front();
    Pending& pending = pending_.at(key);
    try {
      pending.checker = std::make_unique<ChildLink>(
          loop_, "check", "submission",
          Json{{"job", as_json(pending.submission)}, {"roots", roots_}, {"rooms", hooks_.rooms()}},
          [this, key](const Json& event) { hear(key, event); },
          [this, key](const std::string& how) {
            refuse(key,
                   failure("the process that checks the job " + how, "see whether the job fits in memory"));
          });
      ++checking_;
    } catch (const Error& error) {
      refuse(key, error);
    }
  }
}

void Intake::hear(const std::string& key, const Json& event) {
  Pending& pending = pending_.at(key);
  const std::string kind = event.at("event");
  if (kind == "failed") return refuse(key, error_from(event.at("error")));
  if (kind != "parsed" && kind != "sound") return;
  pending.warnings = event.at("warnings");
  if (kind == "sound") return store(key);
  pending.parsed = true;
  pending.entry.name = event.at("name");
  pending.entry.out = event.at("out");
  pending.entry.wants = wants_from(event.at("wants"));
  pending.submission = submission_from(event.at("job"));
}

void Intake::tick() {
  std::vector<std::string> overdue;
  for (auto& [key, pending] : pending_) {
    if (pending.checker && ++pending.seconds > (pending.parsed ? kSecondsForData : kSecondsToParse))
      overdue.push_back(key);
  }
  for (const std::string& key : overdue) {
    if (pending_.at(key).parsed) {
      store(key);
    } else {
      refuse(key,
             failure(fmt::format("the coordinator did not find the job's files in {} s", kSecondsToParse)));
    }
  }
}

void Intake::end_check(Pending& pending) {
  if (!std::exchange(pending.checker, nullptr)) return;
  --checking_;
  start_checks();
}

void Intake::store(const std::string& key) {
  Pending& pending = pending_.at(key);
  end_check(pending);
  pending.entry.submitted = unix_time();
  StoredJob job{pending.entry, json_text(as_json(pending.submission))};
  try {
    hooks_.admit(job);
  } catch (const Error& error) {
    return refuse(key, error);
  }
  promised_.insert(job.entry.out);
  ledger_.with_store(
      [this, job](QueueStore& store) mutable -> Task {
        job.entry.id = store.add(job);
        return [this, job] {
          promised_.erase(job.entry.out);
          hooks_.add(job);
          accept(job.entry.key, job.entry, false);
        };
      },
      [this, key, out = job.entry.out](const Error& error) {
        promised_.erase(out);
        refuse(key, error);
      });
}

void Intake::accept(const std::string& key, const JobEntry& entry, bool repeated) {
  const Pending pending = std::move(pending_.extract(key).mapped());
  for (const Answer& answer : pending.answers) {
    answer.give(
        {{"id", entry.id}, {"out", entry.out}, {"repeated", repeated}, {"warnings", pending.warnings}});
  }
}

void Intake::refuse(const std::string& key, const Error& error) {
  Pending pending = std::move(pending_.extract(key).mapped());
  for (const Answer& answer : pending.answers) answer.refuse(error);
  end_check(pending);
}

}  // namespace lockstep::service
