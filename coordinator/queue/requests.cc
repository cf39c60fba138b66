// The part of CoordinatorDaemon that answers commands and the status page.

#include <fmt/format.h>

#include "base/text.h"
#include "base/version.h"
#include "coordinator/queue/coordinator_daemon.h"
#include "job/keys/keys.h"

namespace lockstep::service {
namespace {

constexpr std::size_t kMostClients = 512;
constexpr std::size_t kMostListed = 10'000;
constexpr std::size_t kMostQueuedShown = 200;
constexpr std::size_t kMostEndedShown = 20;

Error no_job(std::uint64_t id) {
  return bad_input({}, fmt::format("there is no job {}", id), "see `lockstep jobs`");
}

}  // namespace

void CoordinatorDaemon::serve(PeerId peer, const message::Request& request) {
  const auto reply = [this, peer, id = request.id](const char* kind, const Json& value) {
    network_.send(peer, message::Reply{id, json_text({{kind, value}})});
  };
  const Answer answer{[reply](const Json& result) { reply("result", result); },
                      [reply](const Error& error) { reply("error", as_json(error)); }};
  if (!clients_.contains(peer) && clients_.size() >= kMostClients) {
    answer.refuse(
        failure(fmt::format("the coordinator is serving {} other commands", kMostClients), "try again"));
    return network_.close(peer);
  }
  clients_[peer] = 0;
  try {
    // JSON may take six bytes for one.
    if (request.arguments.size() > 7 * kMaxSubmissionBytes) throw bad_input({}, "the request is too large");
    obey(request.verb, parse_json(request.arguments, {"the request"}), answer);
  } catch (const Json::exception& error) {
    answer.refuse(bad_input({}, fmt::format("the request is malformed: {}", error.what())));
  } catch (const Error& error) {
    answer.refuse(error);
  }
}

void CoordinatorDaemon::obey(const std::string& verb, const Json& arguments, const Answer& answer) {
  if (verb == "submit") return intake_.submit(arguments, answer);
  if (verb == "nodes") return answer.give(fleet_.listing());
  if (verb == "drain") {
    fleet_.drain(arguments.at("node"));
    share_soon();
    return answer.give(fleet_.listing());
  }
  if (verb == "jobs") {
    return ledger_.with_store(
        [answer, active = active_listing(0)](QueueStore& store) -> Task {
          std::map<std::uint64_t, Json> by_id;
          store.each_ended(kMostListed, [&](const JobEntry& entry) { by_id[entry.id] = listing_of(entry); });
          for (const Json& job : active) by_id.emplace(job.at("id"), job);
          Json list = Json::array();
          for (auto& [id, job] : by_id) list.push_back(std::move(job));
          return [answer, list = std::move(list)] { answer.give(list); };
        },
        answer.refuse);
  }
  if (verb != "status" && verb != "logs" && verb != "cancel" && verb != "resume" && verb != "scale")
    throw bad_input({}, "there is no request " + quoted_text(verb));

  const std::uint64_t id = arguments.at("id");
  const std::uint64_t number = arguments.value("number", std::uint64_t{0});
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second->is_over()) {
    return ledger_.with_store(
        [=, this](QueueStore& store) -> Task {
          const std::optional<StoredJob> job = store.find(id);
          if (!job) throw no_job(id);
          return [=, this] { obey_ended(verb, number, *job, answer); };
        },
        answer.refuse);
  }
  ActiveJob& job = *found->second;
  const Task recorded = [answer, &job] { answer.give(listing_of(job.entry())); };
  if (verb == "logs") return send_log(job.entry(), number, answer);
  if (verb == "cancel") return job.cancel(recorded);
  if (verb != "scale") return answer.give({{"status", active_listing(id).at(0)}});
  if (number < 1 || number > keys::kMaxWorkers)
    throw bad_input({}, fmt::format("a job has 1 to {} workers", with_commas(keys::kMaxWorkers)));
  job.scale(number, recorded);
}

void CoordinatorDaemon::obey_ended(const std::string& verb, std::uint64_t number, const StoredJob& job,
                                   const Answer& answer) {
  const JobEntry& entry = job.entry;
  if (verb == "logs") return send_log(entry, number, answer);
  if (!has_ended(entry.state))
    return answer.give({{"status", listing_of(entry)}});  // It has only just been stored.
  if (verb == "cancel") return answer.give(listing_of(entry));
  if (verb == "resume" && entry.state != JobState::kDone) return resume(job, answer);
  if (verb == "status")
    return answer.give(
        {{"status", status_of(entry)}, {"listing", listing_of(entry)}, {"error", entry.error}});
  answer.refuse(bad_input({}, fmt::format("job {} is {}", entry.id, name_of(entry.state)),
                          entry.state == JobState::kDone
                              ? "to train on, submit the job with --resume and more epochs"
                              : "resume it first"));
}

void CoordinatorDaemon::resume(StoredJob job, const Answer& answer) {
  JobEntry& entry = job.entry;
  const std::uint64_t id = entry.id;
  on(Share{});  // It forgets the job's last run.
  if (jobs_.contains(id) || resuming_.contains(id)) return answer.give({{"status", listing_of(entry)}});
  try {
    admit(job);
  } catch (const Error& error) {
    return answer.refuse(error);
  }
  const auto was = static_cast<std::size_t>(std::exchange(entry.state, JobState::kQueued));
  entry.ended = 0;
  entry.summary = entry.error = nullptr;
  resuming_[id] = entry.out;
  ledger_.with_store(
      [=, this](QueueStore& store) -> Task {
        store.update(job.entry);
        return [=, this] {
          resuming_.erase(id);
          --ended_counts_[was];
          ledger_.note({"resumed", id});
          add(job);
          answer.give({{"status", active_listing(id).at(0)}});
        };
      },
      [=, this](const Error& error) {
        resuming_.erase(id);
        answer.refuse(error);
      });
}

void CoordinatorDaemon::send_log(const JobEntry& entry, std::uint64_t offset, const Answer& answer) {
  ledger_.read_log(entry.id, offset,
                   [answer, offset, ended = has_ended(entry.state)](const std::string& text) {
                     answer.give({{"text", text}, {"next", offset + text.size()}, {"ended", ended}});
                   });
}

Json CoordinatorDaemon::active_listing(std::uint64_t only) const {
  const std::vector<Offer> offers = fleet_.offers();
  Json list = Json::array();
  std::size_t ahead = 0;
  for (const ActiveJob* job : in_order()) {
    const JobEntry& entry = job->entry();
    if (only == 0 || only == entry.id) {
      Json& listing = list.emplace_back(listing_of(entry));
      std::string reason = job->hindrance();
      if (reason.empty()) reason = why_waiting({entry.id, &entry.wants, &job->refusals()}, offers, ahead);
      listing.update({{"reason", reason}, {"nodes", fleet_.serving(entry.id)}, {"times", job->times()}});
    }
    ahead += entry.state == JobState::kQueued ? 1 : 0;
  }
  return list;
}

void CoordinatorDaemon::on(const Look& look) {
  Json jobs = Json::array();
  Json queued = Json::array();
  StateCounts counts = ended_counts_;
  for (Json& job : active_listing(0)) {
    const JobEntry& entry = jobs_.at(job.at("id"))->entry();
    ++counts[static_cast<std::size_t>(entry.state)];
    if (entry.state == JobState::kQueued && queued.size() == kMostQueuedShown) continue;
    job["curve"] = entry.progress.value("curve", Json::array());
    (entry.state == JobState::kQueued ? queued : jobs).push_back(std::move(job));
  }
  jobs.insert(jobs.end(), queued.begin(), queued.end());
  Json overview = {{"build", build_name()}, {"address", settings_.address}, {"now", unix_time()},
                   {"started", started_},   {"nodes", fleet_.listing()},    {"jobs", std::move(jobs)}};
  for (std::size_t state = 0; state < counts.size(); ++state)
    overview["counts"][kStateNames[state]] = counts[state];
  ledger_.with_store(
      [this, take = look.take, overview = std::move(overview)](QueueStore& store) mutable -> Task {
        if (const std::optional<Error> fault = ledger_.disk_fault()) overview["disk_error"] = fault->cause();
        Json& list = overview["jobs"];
        store.each_ended(kMostEndedShown, [&](const JobEntry& entry) {
          std::erase_if(list.get_ref<Json::array_t&>(),
                        [&](const Json& job) { return job.at("id") == entry.id; });
          list.emplace_back(listing_of(entry))
              .update({{"curve", entry.progress.value("curve", Json::array())},
                       {"nodes", Json::array()},
                       {"times", Json::array()}});
        });
        take(std::move(overview));
        return [] {};
      },
      [this](const Error& error) { ledger_.note({error.what()}); });
}

}  // namespace lockstep::service
