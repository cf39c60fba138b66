#include "coordinator/job/staffing.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "coordinator/job/processor.h"

namespace lockstep {
namespace {

// How long a first start waits for the next of cluster.workers. A GPU's driver can be slow to start.
constexpr Duration kJoinTime = std::chrono::seconds(60);
// The same with cluster.min_workers, and how long a lost worker has to come back before its state is given
// up.
constexpr Duration kGatherTime = std::chrono::seconds(2);
// How long a restarted coordinator waits for members whose slots have a copy on those that are back.
constexpr Duration kReturnTime = std::chrono::seconds(2);

Duration first_gather_time(const ClusterSettings& cluster) {
  return cluster.min_workers > 0 ? kGatherTime : kJoinTime;
}

Processor processor_of(const message::Hello& hello) { return {hello.processor, hello.classes}; }

}  // namespace

Staffing::Staffing(Runtime& runtime, const JobOrder& order, const GenerationRecord& last,
                   const replication::Membership& workers, const replication::GenerationMachine& generations)
    : runtime_(runtime),
      order_(order),
      workers_(workers),
      generations_(generations),
      processor_(order.checkpoint ? order.checkpoint->processor : last.processor),
      expected_back_(last.members.begin(), last.members.end()),
      opened_at_(runtime.now()),
      gather_until_(opened_at_ +
                    (expected_back_.empty() ? first_gather_time(order.job.cluster) : kGatherTime)) {}

bool Staffing::computes(const message::Hello& hello) const {
  return order_.job.cluster.mixed || processor_of(hello).matches(processor_);
}

std::size_t Staffing::fewest_workers() const {
  return std::clamp<std::size_t>(order_.job.cluster.min_workers, 1, order_.job.cluster.workers);
}

void Staffing::on_joined(const message::Hello& hello, bool job_has_begun) {
  expected_back_.erase(hello.address);
  if (!job_has_begun) gather_until_ = runtime_.now() + first_gather_time(order_.job.cluster);
}

void Staffing::wait_for_replacements() {
  gather_until_ = std::max(gather_until_, runtime_.now() + kGatherTime);
}

void Staffing::on_planned(bool job_has_begun) {
  expected_back_.clear();
  gather_until_ = runtime_.now();  // The long wait is for the first start alone.
  const std::span<const PeerId> owners = generations_.plan().owners();
  const message::Hello& first = workers_.at(owners[0]);
  const std::string offered = processor_of(first).record(order_.job.train.precision);
  if (processor_of(first).matches(processor_)) processor_ = offered;
  can_train_ = std::ranges::any_of(owners, [&](PeerId owner) { return computes(workers_.at(owner)); });
  if (job_has_begun || computes(first)) return;
  throw bad_input(
      order_.job.origin_of("cluster.device"),
      fmt::format("the job has run on {}, and {} has {}, whose bits differ", processor_, first.name, offered),
      "use a machine for which lockstep doctor shows that class, or set cluster.mixed = true, "
      "which gives up repeatability");
}

bool Staffing::awaits_former_members() const {
  return !expected_back_.empty() && runtime_.now() < opened_at_ + order_.job.cluster.stall_after;
}

bool Staffing::has_waited_enough(bool has_state) const {
  const Moment now = runtime_.now();
  if (now < not_before_) return false;
  if (has_state) return expected_back_.empty() || now >= opened_at_ + kReturnTime;
  return !awaits_former_members() &&
         (workers_.staying() >= order_.job.cluster.workers || now >= gather_until_);
}

bool Staffing::is_understaffed() const {
  return generations_.plan().owner_count < fewest_workers() || !can_train_ || workers_.staying() == 0;
}

bool Staffing::an_owner_drains() const {
  return workers_.staying() < workers_.members().size() &&
         std::ranges::any_of(
             generations_.plan().owners(), [&](PeerId owner) { return workers_.at(owner).draining; });
}

bool Staffing::wants_new_generation() const {
  if (workers_.staying() == 0) return false;
  const std::size_t owners = generations_.plan().owner_count;
  if (generations_.plan().puts_off_moves || an_owner_drains() || owners > order_.job.cluster.workers)
    return true;
  return workers_.members().size() > owners &&
         std::ranges::any_of(workers_.members(), [&](const auto& worker) {
           const auto& [peer, hello] = worker;
           return !hello.draining && !generations_.rank_of(peer) &&
                  (owners < order_.job.cluster.workers || (!can_train_ && computes(hello)));
         });
}

// All members must make NCCL's calls in one order, which staleness would not keep. And NCCL refuses two ranks
// on one GPU. Its connections have no key, so it goes between hosts only on a trusted network.
bool Staffing::suits_nccl() const {
  const Staleness staleness = order_.job.train.staleness;
  if (order_.job.cluster.reduce != Reduce::kSharded || staleness.steps > 0 || staleness.async) return false;
  const std::span<const PeerId> owners = generations_.plan().owners();
  std::set<std::string> gpus;
  std::set<std::string> hosts;
  for (const PeerId owner : owners) {
    gpus.insert(workers_.at(owner).gpu);
    hosts.insert(workers_.at(owner).host);
  }
  return owners.size() > 1 && gpus.size() == owners.size() && !gpus.contains("") &&
         (hosts.size() == 1 || order_.trusted_network);
}

// Spares go first, and then those that came last.
std::vector<PeerId> Staffing::surplus() const {
  std::vector<PeerId> peers;
  for (const auto& [peer, hello] : workers_.members()) {
    if (!hello.draining) peers.push_back(peer);
  }
  std::ranges::stable_partition(peers, [&](PeerId peer) { return generations_.rank_of(peer).has_value(); });
  std::ranges::reverse(peers);
  peers.resize(peers.size() - std::min<std::size_t>(peers.size(), order_.job.cluster.workers));
  return peers;
}

}  // namespace lockstep
