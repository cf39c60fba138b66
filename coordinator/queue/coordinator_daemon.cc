#include "coordinator/queue/coordinator_daemon.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/queue/names.h"

namespace lockstep::queue {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostActiveJobs = 10'000;
constexpr std::size_t kMostActiveBytes = std::size_t{256} << 20;
constexpr Duration kLongestIdleClient = 5min;
// After a restart, workers that hold a job's state get this long to return before others take their place.
constexpr unsigned kSecondsToGather = 3;

}  // namespace

CoordinatorDaemon::CoordinatorDaemon(DaemonHost& host, Network& network, Settings settings,
                                     std::shared_ptr<QueueStore> store,
                                     const Address<std::optional<Error>>& on_closed)
    : Actor(host.runtime(), [on_closed](const Crashed& crashed) { on_closed(crashed.error); }),
      host_(host),
      network_(network),
      settings_(std::move(settings)),
      on_closed_(on_closed),
      unfinished_(store->unfinished()),
      ended_counts_(store->counts()),
      state_(host, settings_.state, std::move(store), [this](Task task) { tell(std::move(task)); }),
      context_{host,
               state_,
               settings_.token,
               settings_.trusted_network,
               settings_.roots,
               [this] { schedule_soon(); },
               [this](std::uint64_t job, const std::string& member) {
                 pool_.replace(job, member);
                 schedule_soon();
               },
               [this] { return pool_.memories(); }},
      pool_(network, context_, jobs_, settings_.outside_host, settings_.advertised),
      admission_(host, state_, settings_.roots,
                 {[this](const StoredJob& job) { admit(job); },
                  [this](StoredJob job) {
                    state_.log({fmt::format("queued {}, with its output in {}", quoted_text(job.entry.name),
                                            job.entry.out),
                                job.entry.id});
                    add(std::move(job));
                  },
                  context_.memories}),
      idle_clients_(kLongestIdleClient, kTickEvery) {}

void CoordinatorDaemon::on(Open /*open*/) {
  for (StoredJob& job : std::exchange(unfinished_, {})) {
    --ended_counts_[static_cast<std::size_t>(job.entry.state)];
    add(std::move(job));
  }
  for (const auto& [id, job] : jobs_) {
    if (job->entry().state == JobState::kQueued) continue;
    job->start();
    seconds_to_gather_ = kSecondsToGather;
  }
  after(kTickEvery, Tick{});
}

void CoordinatorDaemon::on(Close /*close*/) {
  closing_ = true;
  for (const auto& [id, job] : jobs_) job->pause();
  schedule_soon();
}

bool CoordinatorDaemon::forward(const std::string& key_name, sockets::Call& call) {
  const auto job = jobs_.find(std::strtoull(key_name.substr(key_name.find('-') + 1).c_str(), nullptr, 10));
  return job != jobs_.end() && key_name == job_key_name(job->first) && job->second->take(call);
}

void CoordinatorDaemon::admit(const StoredJob& job) const {
  const std::string& out = job.entry.out;
  std::size_t bytes = bytes_of(job.submission);
  std::string user = admission_.has_promised(out) ? "another job" : "";
  for (const auto& [id, other] : jobs_) {
    bytes += other->bytes();
    if (other->entry().out == out) user = fmt::format("job {}", id);
  }
  for (const auto& [id, folder] : resuming_) {
    if (folder == out) user = fmt::format("job {}", id);
  }
  if (!user.empty())
    throw bad_input({out}, user + " is using this folder", "wait for it, cancel it, or use another --out");
  if (jobs_.size() >= kMostActiveJobs || bytes > kMostActiveBytes) {
    throw failure(fmt::format("the queue is full: it holds at most {} jobs, in {} MiB",
                              with_commas(kMostActiveJobs), kMostActiveBytes >> 20U),
                  "wait for some to end");
  }
}

void CoordinatorDaemon::add(StoredJob job) {
  const std::uint64_t id = job.entry.id;
  const auto added = jobs_[id] = std::make_shared<ActiveJob>(context_, std::move(job));
  if (closing_) added->pause();
  schedule_soon();
}

std::vector<ActiveJob*> CoordinatorDaemon::in_order() const {
  std::vector<ActiveJob*> jobs;
  jobs.reserve(jobs_.size());
  for (const auto& [id, job] : jobs_) jobs.push_back(job.get());
  std::ranges::sort(jobs, [](const ActiveJob* a, const ActiveJob* b) {
    return std::pair(b->entry().priority, a->entry().id) < std::pair(a->entry().priority, b->entry().id);
  });
  return jobs;
}

void CoordinatorDaemon::schedule_soon() {
  if (!std::exchange(schedule_is_due_, true)) tell(Schedule{});
}

void CoordinatorDaemon::on(Schedule /*due*/) {
  schedule_is_due_ = false;
  std::erase_if(jobs_, [&](const auto& job) {
    if (job.second->is_over()) ++ended_counts_[static_cast<std::size_t>(job.second->entry().state)];
    return job.second->is_over();
  });
  pool_.end_stale_leases();
  const std::vector<Offer> offers = pool_.offers();
  std::vector<Demand> demands;
  for (ActiveJob* job : in_order()) {
    const Demand demand{job->entry().id, &job->entry().requirements, &job->refusals()};
    if (job->takes_workers() && !job->refusals().empty() && refused_by_too_many(demand, offers)) {
      const auto& [worker, cause] = *job->refusals().begin();
      const char* how_many = least_workers(*demand.needs) == 1 ? "no worker" : "too few workers";
      job->fail(failure(fmt::format("{} can serve this job; on {}, {}", how_many, worker, cause),
                        "mend that; `lockstep resume` then goes on"));
      schedule_soon();
    }
    if (job->wants_workers()) demands.push_back(demand);
  }
  if (!closing_ && seconds_to_gather_ == 0) pool_.carry_out(schedule(demands, offers));
  pool_.dispatch(seconds_to_gather_ == 0);
  if (closing_ && std::ranges::all_of(jobs_, [](const auto& job) { return job.second->is_idle(); }))
    on_closed_({});
}

void CoordinatorDaemon::on(Tick /*tick*/) {
  const bool pool_changed = pool_.tick();
  admission_.tick();
  for (const auto& [id, job] : jobs_) job->tick();
  for (const PeerId peer : idle_clients_.tick()) {
    clients_.erase(peer);
    network_.close(peer);
  }
  if (seconds_to_gather_ == 1 || pool_changed) schedule_soon();
  if (seconds_to_gather_ > 0) --seconds_to_gather_;
  after(kTickEvery, Tick{});
}

void CoordinatorDaemon::on(NetworkEvent event) {
  const PeerId peer = std::visit([](const auto& typed) { return typed.peer; }, event);
  auto* received = std::get_if<Received>(&event);
  Message* message = received != nullptr ? &received->message : nullptr;
  if (pool_.has(peer)) {
    if (message == nullptr) pool_.lose(peer, std::get<Disconnected>(event).cause);
    const auto* status = std::get_if<WorkerStatus>(message);
    if (message == nullptr || (status != nullptr && pool_.hear(peer, *status))) schedule_soon();
    return;
  }
  if (const auto* request = std::get_if<CommandRequest>(message)) return serve(peer, *request);
  clients_.erase(peer);
  idle_clients_.forget(peer);
  if (auto* registration = std::get_if<Registration>(message)) {
    pool_.enrol(peer, std::move(*registration));
    schedule_soon();
  } else if (message != nullptr) {
    network_.close(peer);
  }
}

}  // namespace lockstep::queue
