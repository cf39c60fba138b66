// The part of CoordinatorDaemon that answers commands and the status page.

#include <fmt/format.h>

#include "base/text.h"
#include "base/version.h"
#include "coordinator/queue/coordinator_daemon.h"
#include "job/keys/keys.h"

namespace lockstep::queue {
namespace {

constexpr std::size_t kMostClients = 512;
constexpr std::size_t kMostListed = 10'000;
constexpr std::size_t kMostQueuedShown = 200;
constexpr std::size_t kMostEndedShown = 20;

StateFolder::OnError refusing(const Responder& respond) {
  return [respond](const Error& error) { respond(Refused{error}); };
}

Error already_ended(const JobEntry& entry) {
  return bad_input({}, fmt::format("job {} is {}", entry.id, name_of(entry.state)),
                   entry.state == JobState::kDone
                       ? "to train on, submit the job with --resume and more epochs"
                       : "resume it first");
}

}  // namespace

void CoordinatorDaemon::serve(PeerId peer, const CommandRequest& request) {
  const Responder respond = [this, peer, id = request.id](Outcome outcome) {
    network_.send(peer, CommandReply{id, std::move(outcome)});
  };
  if (!clients_.contains(peer) && clients_.size() >= kMostClients) {
    respond(Refused{
        failure(fmt::format("the coordinator is serving {} other commands", kMostClients), "try again")});
    return network_.close(peer);
  }
  clients_.insert(peer);
  idle_clients_.watch(peer);
  try {
    std::visit([&](const auto& command) { obey(command, respond); }, request.command);
  } catch (const Error& error) {
    respond(Refused{error});
  }
}

void CoordinatorDaemon::obey(ListJobs /*all*/, const Responder& respond) {
  state_.with_store(
      [this, respond](QueueStore& store) -> Task {
        std::map<std::uint64_t, JobListing> by_id;
        store.each_ended(kMostListed, [&](const JobEntry& entry) { by_id[entry.id] = listing_of(entry); });
        // Only now has the actor heard of every change that came before this reading, such as a resume.
        return [this, respond, by_id = std::move(by_id)]() mutable {
          for (JobListing& job : active_listings(0)) by_id.try_emplace(job.id, std::move(job));
          JobList list;
          for (auto& [id, job] : by_id) list.jobs.push_back(std::move(job));
          respond(std::move(list));
        };
      },
      refusing(respond));
}

void CoordinatorDaemon::obey(const DrainWorker& drain, const Responder& respond) {
  pool_.drain(drain.name, respond);
  schedule_soon();
}

void CoordinatorDaemon::obey(const ReadLog& read, const Responder& respond) {
  const auto send = [this, read, respond](bool ended) {
    state_.read_log(read.job, read.offset, [=](const std::string& text) {
      respond(LogPiece{text, read.offset + text.size(), ended});
    });
  };
  with_job(
      read.job, respond, [send](const ActiveJob& /*job*/) { send(false); },
      [send](const StoredJob& /*job*/) { send(true); });
}

void CoordinatorDaemon::obey(GetJob get, const Responder& respond) {
  with_job(
      get.job, respond, [=, this](const ActiveJob& /*job*/) { respond(active_listings(get.job).at(0)); },
      [=](const StoredJob& job) { respond(listing_of(job.entry)); });
}

void CoordinatorDaemon::obey(CancelJob cancel, const Responder& respond) {
  with_job(
      cancel.job, respond,
      [=](ActiveJob& job) { job.cancel([respond, &job] { respond(listing_of(job.entry())); }); },
      [=](const StoredJob& job) { respond(listing_of(job.entry)); });
}

void CoordinatorDaemon::obey(ScaleJob scale, const Responder& respond) {
  if (scale.workers < 1 || scale.workers > keys::kMaxWorkers)
    throw bad_input({}, fmt::format("a job has 1 to {} workers", with_commas(keys::kMaxWorkers)));
  with_job(
      scale.job, respond,
      [=](ActiveJob& job) {
        job.scale(scale.workers, [respond, &job] { respond(listing_of(job.entry())); });
      },
      [](const StoredJob& job) { throw already_ended(job.entry); });
}

void CoordinatorDaemon::obey(ResumeJob resume, const Responder& respond) {
  with_job(
      resume.job, respond, [=, this](const ActiveJob& /*job*/) { obey(GetJob{resume.job}, respond); },
      [=, this](const StoredJob& job) { put_back(job, respond); });
}

void CoordinatorDaemon::with_job(std::uint64_t id, const Responder& respond,
                                 const std::function<void(ActiveJob&)>& if_active,
                                 const std::function<void(const StoredJob&)>& if_ended) {
  if (const auto found = jobs_.find(id); found != jobs_.end() && !found->second->is_over())
    return if_active(*found->second);
  state_.with_store(
      [=, this](QueueStore& store) -> Task {
        const std::optional<StoredJob> job = store.find(id);
        if (!job) throw bad_input({}, fmt::format("there is no job {}", id), "see `lockstep jobs`");
        return [=, this] {
          try {
            // A submission or a resume has overtaken the command, which must act on what follows from that.
            const bool is_stale = !has_ended(job->entry.state) || resuming_.contains(id);
            is_stale ? with_job(id, respond, if_active, if_ended) : if_ended(*job);
          } catch (const Error& error) {
            respond(Refused{error});
          }
        };
      },
      refusing(respond));
}

void CoordinatorDaemon::put_back(StoredJob job, const Responder& respond) {
  JobEntry& entry = job.entry;
  const std::uint64_t id = entry.id;
  if (entry.state == JobState::kDone) throw already_ended(entry);
  on(Schedule{});  // It forgets the job's last run.
  admit(job);
  const auto was = static_cast<std::size_t>(std::exchange(entry.state, JobState::kQueued));
  entry.ended = 0;
  entry.summary.clear();
  entry.error.reset();
  resuming_[id] = entry.out;
  state_.with_store(
      [=, this](QueueStore& store) -> Task {
        store.update(job.entry);
        return [=, this] {
          resuming_.erase(id);
          --ended_counts_[was];
          state_.log({"resumed", id});
          add(job);
          obey(GetJob{id}, respond);
        };
      },
      [=, this](const Error& error) {
        resuming_.erase(id);
        respond(Refused{error});
      });
}

std::vector<JobListing> CoordinatorDaemon::active_listings(std::uint64_t only) const {
  const std::vector<Offer> offers = pool_.offers();
  std::vector<JobListing> listings;
  std::size_t ahead = 0;
  for (const ActiveJob* job : in_order()) {
    const JobEntry& entry = job->entry();
    if (only == 0 || only == entry.id) {
      std::string reason = job->hindrance();
      if (reason.empty())
        reason = why_waiting({entry.id, &entry.requirements, &job->refusals()}, offers, ahead);
      listings.emplace_back(listing_of(entry)).activity = {reason, pool_.serving(entry.id), job->times()};
    }
    ahead += entry.state == JobState::kQueued ? 1 : 0;
  }
  return listings;
}

void CoordinatorDaemon::on(const GetOverview& request) {
  const auto with_curve = [](const JobListing& listing, const JobEntry& entry) {
    Json json = shown(listing);
    json["curve"] = shown(entry.progress.curve);
    return json;
  };
  Json jobs = Json::array();
  Json queued = Json::array();
  StateCounts counts = ended_counts_;
  for (const JobListing& job : active_listings(0)) {
    ++counts[static_cast<std::size_t>(job.state)];
    if (job.state == JobState::kQueued && queued.size() == kMostQueuedShown) continue;
    (job.state == JobState::kQueued ? queued : jobs).push_back(with_curve(job, jobs_.at(job.id)->entry()));
  }
  jobs.insert(jobs.end(), queued.begin(), queued.end());
  Json overview = {{"build", build_name()}, {"address", settings_.address},    {"now", host_.unix_time()},
                   {"started", started_},   {"nodes", shown(pool_.listing())}, {"jobs", std::move(jobs)}};
  for (std::size_t state = 0; state < counts.size(); ++state)
    overview["counts"][kStateNames[state]] = counts[state];
  state_.with_store(
      [this, with_curve, take = request.take,
       overview = std::move(overview)](QueueStore& store) mutable -> Task {
        if (const std::optional<Error> fault = host_.disk_fault(settings_.state))
          overview["disk_error"] = fault->cause();
        Json& list = overview["jobs"];
        store.each_ended(kMostEndedShown, [&](const JobEntry& entry) {
          std::erase_if(list.get_ref<Json::array_t&>(),
                        [&](const Json& job) { return job.at("id") == entry.id; });
          list.emplace_back(with_curve(listing_of(entry), entry))
              .update({{"nodes", Json::array()}, {"times", Json::array()}});
        });
        take(std::move(overview));
        return [] {};
      },
      [this](const Error& error) { state_.log({error.what()}); });
}

}  // namespace lockstep::queue
