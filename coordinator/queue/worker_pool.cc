#include "coordinator/queue/worker_pool.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/version.h"
#include "coordinator/queue/names.h"

namespace lockstep::service {
namespace {

constexpr std::size_t kMostNodes = 4096;
// A name is free for a new process once its holder has missed this many beats.
constexpr unsigned kSecondsToHoldName = 3;

}  // namespace

// Stints are numbered from the clock, so that none repeats after a restart.
WorkerPool::WorkerPool(Network& network, Ledger& ledger, ActiveJobs& jobs, std::string outside_host,
                       bool fixed)
    : network_(network),
      ledger_(ledger),
      jobs_(jobs),
      outside_host_(std::move(outside_host)),
      host_is_fixed_(fixed),
      last_stint_(static_cast<std::uint64_t>(unix_time() * 1e6)) {}

WorkerPool::Nodes::iterator WorkerPool::named(const std::string& name) {
  return std::ranges::find(nodes_, name,
                           [](const auto& node) -> const std::string& { return node.second.self.name; });
}

ActiveJob* WorkerPool::job_of(const Node& node) const {
  const auto found = jobs_.find(node.duty.job);
  return found == jobs_.end() ? nullptr : found->second.get();
}

void WorkerPool::enlist(PeerId peer, message::Enlist enlist) {
  const auto turn_away = [&](const std::string& cause) {
    ledger_.note({fmt::format("warning: turned {} away: {}", quoted_text(enlist.name), cause)});
    network_.send(peer, message::Dismiss{cause});
    network_.close(peer);
  };
  if (enlist.build != build_name())
    return turn_away(fmt::format("the worker's build is {}, and the coordinator's is {}",
                                 quoted_text(enlist.build), quoted_text(build_name())));
  if (!is_node_name(enlist.name)) return turn_away(kNodeNameRule);
  if (nodes_.size() >= kMostNodes)
    return turn_away(fmt::format("a cluster has at most {} workers", with_commas(kMostNodes)));
  if (const auto earlier = named(enlist.name); earlier != nodes_.end()) {
    if (earlier->second.self.instance != enlist.instance &&
        earlier->second.silent_seconds < kSecondsToHoldName)
      return turn_away(kNameInUse);
    lose(PeerId{earlier->first}, "it came back on another connection");
  }
  if (!host_is_fixed_ && !outside_host_.empty() && !enlist.dialled_host.empty())
    outside_host_ = enlist.dialled_host;

  Node& node = nodes_[peer] = {std::move(enlist)};
  const message::Standing& standing = node.self.standing;
  ledger_.note(
      {fmt::format("joined from {} with {}", quoted_text(node.self.host), quoted_text(node.self.processor)),
       0, node.self.name});
  for (const auto& [id, job] : jobs_) job->forgive(node.self.name);
  // Its process may hold the only copy of a job's latest state.
  if (standing.running) node.duty = standing.duty;
  node.duty.drain = standing.draining;
  network_.send(peer, message::Heartbeat{});
  node.sent.stint = UINT64_MAX;
}

bool WorkerPool::hear(PeerId peer, const message::Standing& standing) {
  Node& node = nodes_.at(peer);
  node.silent_seconds = 0;
  const bool drains = standing.draining && !std::exchange(node.duty.drain, true);
  if (drains) ledger_.note({"draining", 0, node.self.name});
  if (node.duty.key.empty() || standing.duty.stint != node.duty.stint || standing.running) return drains;
  if (ActiveJob* job = job_of(node); job != nullptr && job->takes_workers() && !standing.cause.empty()) {
    if (standing.refuses) {
      job->refused_by(node.self.name, standing.cause);
    } else {
      job->worker_died(node.self.name, standing.cause);
    }
  }
  free(node);
  return true;
}

void WorkerPool::lose(PeerId peer, const std::string& cause) {
  const Node node = std::move(nodes_.extract(peer).mapped());
  network_.close(peer);
  const bool left = node.duty.drain && node.duty.job == 0;
  ledger_.note({left ? "left" : fmt::format("warning: lost the worker {}: {}", node.self.name, cause),
                node.duty.job, node.self.name});
}

bool WorkerPool::tick() {
  const std::size_t before = nodes_.size();
  for (auto next = nodes_.begin(); next != nodes_.end();) {
    auto& [peer, node] = *next++;
    if (++node.silent_seconds > kMostSilentSeconds) {
      lose(PeerId{peer}, fmt::format("it has said nothing for {} s", kMostSilentSeconds));
    } else {
      network_.send(peer, message::Heartbeat{});
    }
  }
  return nodes_.size() < before;
}

void WorkerPool::drain(const std::string& name) {
  const auto node = named(name);
  if (node == nodes_.end()) {
    std::vector<std::string> names;
    names.reserve(nodes_.size());
    for (const auto& [peer, each] : nodes_) names.push_back(each.self.name);
    throw bad_input({}, "there is no worker " + quoted_text(name), names.empty() ? "" : suggest(name, names));
  }
  if (!std::exchange(node->second.duty.drain, true)) ledger_.note({"draining", 0, name});
}

void WorkerPool::replace(std::uint64_t job, const std::string& member) {
  for (auto& [peer, node] : nodes_) {
    if (node.duty.job == job && node.duty.member == member) node.duty.dropped = true;
  }
}

void WorkerPool::free(Node& node) { node.duty = {.drain = node.duty.drain}; }

void WorkerPool::assign(Node& node, std::uint64_t job) {
  node.duty = {.stint = ++last_stint_, .job = job, .member = member_name(node.self.name, last_stint_)};
}

void WorkerPool::tidy() {
  for (auto& [peer, node] : nodes_) {
    if (node.duty.job == 0) continue;
    const ActiveJob* job = job_of(node);
    const bool started = !node.duty.key.empty();
    const bool unwanted = job == nullptr || !job->wants_workers() || job->entry().state == JobState::kQueued;
    if (unwanted || (started ? node.duty.key != job->key() : node.duty.drain || node.duty.release))
      free(node);
  }
}

std::vector<Offer> WorkerPool::offers() const {
  std::vector<const Node*> usable;
  for (const auto& [peer, node] : nodes_) {
    if (!node.duty.drain) usable.push_back(&node);
  }
  std::ranges::sort(usable, {}, [](const Node* node) {
    return std::tie(node->duty.stint, node->self.host, node->self.name);
  });
  std::vector<Offer> offers;
  offers.reserve(usable.size());
  for (const Node* node : usable)
    offers.push_back({node->self.name,
                      node->self.device,
                      {node->self.processor, node->self.classes},
                      node->duty.job,
                      node->duty.release});
  return offers;
}

void WorkerPool::carry_out(const Decisions& decisions) {
  for (const std::string& name : decisions.releases) {
    Node& node = named(name)->second;
    node.duty.release = true;
    if (node.duty.key.empty()) free(node);
  }
  for (const auto& [name, job] : decisions.grants) {
    assign(named(name)->second, job);
    jobs_.at(job)->start();
  }
}

void WorkerPool::dispatch(bool settled) {
  std::map<ActiveJob*, std::size_t> staff;
  for (auto& [peer, node] : nodes_) {
    ActiveJob* job = job_of(node);
    if (job != nullptr && settled) ++staff[job];
    if (job != nullptr && job->takes_workers() && node.duty.key.empty()) {
      node.duty.key = job->key();
      node.duty.trusted_network = job->trusts_network();
      node.duty.paths = job->paths();
      node.duty.outside_host = outside_host_;
    }
    message::Duty duty = node.duty.key.empty() ? message::Duty{.drain = node.duty.drain} : node.duty;
    // A duty with a path and no job is to help with the reading.
    if (job != nullptr && node.duty.key.empty() && !job->exchange().empty()) duty.paths = {job->exchange()};
    if (std::exchange(node.sent, duty) != duty) network_.send(peer, duty);
  }
  for (const auto& [job, workers] : staff) job->staff(workers);
}

std::vector<std::string> WorkerPool::serving(std::uint64_t job) const {
  std::vector<std::string> names;
  for (const auto& [peer, node] : nodes_) {
    if (node.duty.job == job) names.push_back(node.self.name);
  }
  std::ranges::sort(names);
  return names;
}

Json WorkerPool::rooms() const {
  std::set<std::pair<std::uint64_t, std::uint64_t>> sizes;
  for (const auto& [peer, node] : nodes_) sizes.emplace(node.self.host_bytes, node.self.gpu_bytes);
  return sizes;
}

Json WorkerPool::listing() const {
  std::map<std::string, Json> by_name;
  for (const auto& [peer, node] : nodes_) {
    const message::Enlist& self = node.self;
    const char* unless_draining = node.duty.job == 0 ? "idle" : "busy";
    by_name[self.name] = {{"name", self.name},
                          {"host", self.host},
                          {"device", self.device},
                          {"processor", self.processor},
                          {"threads", self.threads},
                          {"state", node.duty.drain ? "draining" : unless_draining},
                          {"job", node.duty.job == 0 ? Json() : Json(node.duty.job)}};
  }
  Json list = Json::array();
  for (auto& [name, node] : by_name) list.push_back(std::move(node));
  return list;
}

}  // namespace lockstep::service
