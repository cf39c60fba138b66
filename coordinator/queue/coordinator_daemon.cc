#include "coordinator/queue/coordinator_daemon.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "coordinator/queue/names.h"

namespace lockstep::service {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostActiveJobs = 10'000;
constexpr std::size_t kMostActiveBytes = std::size_t{256} << 20;
constexpr unsigned kMostIdleSeconds = 300;
// After a restart, workers that hold a job's state get this long to return before others take their place.
constexpr unsigned kSecondsToGather = 3;

}  // namespace

CoordinatorDaemon::CoordinatorDaemon(EventLoop& loop, Network& network, Settings settings,
                                     std::shared_ptr<QueueStore> store,
                                     const Address<std::optional<Error>>& on_closed)
    : Actor(loop, [on_closed](const Crashed& crashed) { on_closed(crashed.error); }),
      network_(network),
      settings_(std::move(settings)),
      on_closed_(on_closed),
      unfinished_(store->unfinished()),
      ended_counts_(store->counts()),
      ledger_(loop, settings_.state, std::move(store), [this](Task task) { tell(std::move(task)); }),
      job_setting_{loop,
                   ledger_,
                   settings_.token,
                   settings_.trusted_network,
                   settings_.roots,
                   [this] { share_soon(); },
                   [this](std::uint64_t job, const std::string& member) {
                     fleet_.replace(job, member);
                     share_soon();
                   },
                   [this] { return fleet_.rooms(); }},
      fleet_(network, ledger_, jobs_, settings_.outside_host, settings_.advertised),
      intake_(loop, ledger_, settings_.roots,
              {[this](const StoredJob& job) { admit(job); },
               [this](StoredJob job) {
                 ledger_.note({fmt::format("queued {}, with its output in {}", quoted_text(job.entry.name),
                                           job.entry.out),
                               job.entry.id});
                 add(std::move(job));
               },
               job_setting_.rooms}) {}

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
  after(1s, Tick{});
}

void CoordinatorDaemon::on(Close /*close*/) {
  closing_ = true;
  for (const auto& [id, job] : jobs_) job->pause();
  share_soon();
}

bool CoordinatorDaemon::forward(const std::string& key_name, Call& call) {
  const auto job = jobs_.find(std::strtoull(key_name.substr(key_name.find('-') + 1).c_str(), nullptr, 10));
  return job != jobs_.end() && key_name == job_key_name(job->first) && job->second->take(call);
}

void CoordinatorDaemon::admit(const StoredJob& job) const {
  const std::string& out = job.entry.out;
  std::size_t bytes = job.submission.size();
  std::string user = intake_.has_promised(out) ? "another job" : "";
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
  const auto added = jobs_[id] = std::make_shared<ActiveJob>(job_setting_, std::move(job));
  if (closing_) added->pause();
  share_soon();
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

void CoordinatorDaemon::share_soon() {
  if (!std::exchange(sharing_, true)) tell(Share{});
}

void CoordinatorDaemon::on(Share /*share*/) {
  sharing_ = false;
  std::erase_if(jobs_, [&](const auto& job) {
    if (job.second->is_over()) ++ended_counts_[static_cast<std::size_t>(job.second->entry().state)];
    return job.second->is_over();
  });
  fleet_.tidy();
  const std::vector<Offer> offers = fleet_.offers();
  std::vector<Demand> demands;
  for (ActiveJob* job : in_order()) {
    const Demand demand{job->entry().id, &job->entry().wants, &job->refusals()};
    if (job->takes_workers() && !job->refusals().empty() && refused_by_all(demand, offers)) {
      const auto& [node, cause] = *job->refusals().begin();
      job->fail(failure(fmt::format("no worker can serve this job; on {}, {}", node, cause),
                        "mend that; `lockstep resume` then goes on"));
      share_soon();
    }
    if (job->wants_workers()) demands.push_back(demand);
  }
  if (!closing_ && seconds_to_gather_ == 0) fleet_.carry_out(schedule(demands, offers));
  fleet_.dispatch(seconds_to_gather_ == 0);
  if (closing_ && std::ranges::all_of(jobs_, [](const auto& job) { return job.second->is_idle(); }))
    on_closed_({});
}

void CoordinatorDaemon::on(Tick /*tick*/) {
  const bool lost_one = fleet_.tick();
  intake_.tick();
  for (const auto& [id, job] : jobs_) job->tick();
  std::erase_if(clients_, [&](auto& client) {
    if (client.second > kMostIdleSeconds) network_.close(client.first);
    return client.second > kMostIdleSeconds;
  });
  for (auto& [peer, seconds] : clients_) ++seconds;
  if (seconds_to_gather_ == 1 || lost_one) share_soon();
  if (seconds_to_gather_ > 0) --seconds_to_gather_;
  after(1s, Tick{});
}

void CoordinatorDaemon::on(NetworkEvent event) {
  if (const auto* gone = std::get_if<Disconnected>(&event)) {
    if (clients_.erase(gone->peer) > 0 || !fleet_.has(gone->peer)) return;
    fleet_.lose(gone->peer, gone->cause);
    return share_soon();
  }
  auto& [peer, message] = std::get<Received>(event);
  if (fleet_.has(peer)) {
    const auto* standing = std::get_if<message::Standing>(&message);
    if (standing != nullptr && fleet_.hear(peer, *standing)) share_soon();
  } else if (const auto* request = std::get_if<message::Request>(&message)) {
    serve(peer, *request);
  } else if (auto* enlist = std::get_if<message::Enlist>(&message)) {
    clients_.erase(peer);
    fleet_.enlist(peer, std::move(*enlist));
    share_soon();
  } else {
    clients_.erase(peer);
    network_.close(peer);
  }
}

}  // namespace lockstep::service
