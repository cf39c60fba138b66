#include "coordinator/job/commit_history.h"

#include <algorithm>
#include <array>

#include "worker/trainer/shard_state.h"

namespace lockstep {
namespace {

void drop_out_of_date(replication::Reports& reports, std::uint32_t generation, std::uint32_t ran) {
  // State from a generation that this journal never had is another run's.
  std::erase_if(reports, [&](const auto& entry) {
    return entry.second.job.started >= generation || entry.second.shards.size() != 1;
  });
  for (const auto& [peer, report] : reports) ran = std::max(ran, report.job.ran);
  // Training has gone on without these, and in a job that is not repeatable it took another path.
  std::erase_if(reports, [&](const auto& entry) { return entry.second.job.started < ran; });
}

}  // namespace

void CommitHistory::on_commit(const message::Verdict& verdict) {
  verdicts_.push_back(verdict);
  if (verdicts_.size() > window_ + 1) verdicts_.erase(verdicts_.begin());
}

void CommitHistory::forget_after(std::uint64_t step) {
  std::erase_if(verdicts_, [&](const message::Verdict& verdict) { return verdict.after.step > step; });
}

std::optional<JobRecovery> CommitHistory::recover(replication::Reports reports,
                                                  std::uint32_t generation) const {
  drop_out_of_date(reports, generation, ran_);
  std::map<std::uint64_t, message::Verdict> known;  // By the step that each leads to.
  for (const message::Verdict& verdict : verdicts_) known.emplace(verdict.after.step, verdict);
  for (const auto& [peer, report] : reports) {
    for (const message::Verdict& verdict : report.job.verdicts) known.emplace(verdict.after.step, verdict);
  }
  // A job's gradient cannot be applied without its verdict.
  for (auto& [peer, report] : reports) {
    message::ShardReport& shard = report.shards[0];
    std::uint64_t reach = shard.step;
    while (reach < shard.reach && known.contains(reach + 1)) ++reach;
    shard.reach = reach;
  }

  const std::array shard{replication::KnownShard{
      .id = ShardState::kId, .committed = verdicts_.empty() ? 0 : verdicts_.back().after.step}};
  JobRecovery recovery{replication::find_recovery(shard, reports)};
  if (!recovery.slots.is_complete) return std::nullopt;
  const std::uint64_t step = recovery.slots.steps[0].step;
  for (const auto& [peer, slots] : recovery.slots.usable) {
    const message::Fenced& report = reports.at(peer);
    std::vector<message::Verdict>& way = recovery.catch_up[peer];
    for (std::uint64_t at = report.shards[0].step; at < step; ++at) way.push_back(known.at(at + 1));
    recovery.tally = way.empty() ? report.job.tally : way.back().after;
  }
  return recovery;
}

}  // namespace lockstep
