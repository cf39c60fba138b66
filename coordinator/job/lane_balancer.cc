#include "coordinator/job/lane_balancer.h"

#include <algorithm>
#include <queue>

#include "coordinator/job/step_rules.h"

namespace lockstep {
namespace {

// A period of measurement has at least so many of each.
constexpr unsigned kPeriodBeats = 2;
constexpr std::uint64_t kPeriodSteps = 3;
// One slow period may be a hiccup.
constexpr unsigned kPeriodsToAct = 2;
// Few lanes cost more each, and none say nothing, so only an even share shows that a worker has recovered.
constexpr unsigned kPeriodsToRetry = 120;
constexpr double kLeastGain = 0.8;

}  // namespace

LaneBalancer::LaneBalancer(std::uint32_t lanes, std::vector<bool> computes)
    : lanes_(lanes),
      computes_(std::move(computes)),
      shares_(even_shares()),
      latest_(computes_.size()),
      measured_(computes_.size()),
      lane_seconds_(computes_.size()) {}

std::vector<LaneSpan> LaneBalancer::even_shares() const {
  const std::vector<LaneSpan> runs =
      share_lanes(lanes_, static_cast<std::uint32_t>(std::ranges::count(computes_, true)));
  std::vector<LaneSpan> shares;
  shares.reserve(computes_.size());
  auto next = runs.begin();
  for (const bool computes : computes_) shares.push_back(computes ? *next++ : LaneSpan{});
  return shares;
}

bool LaneBalancer::measure() {
  if (++beats_ < kPeriodBeats) return false;
  for (std::size_t rank = 0; rank < shares_.size(); ++rank) {
    if (shares_[rank].count > 0 && latest_[rank].steps < measured_[rank].steps + kPeriodSteps) return false;
  }
  for (std::size_t rank = 0; rank < shares_.size(); ++rank) {
    const double spent = latest_[rank].seconds - measured_[rank].seconds;
    if (latest_[rank].lanes > measured_[rank].lanes && spent > 0)
      lane_seconds_[rank] = spent / static_cast<double>(latest_[rank].lanes - measured_[rank].lanes);
  }
  measured_ = latest_;
  beats_ = 0;
  return true;
}

double LaneBalancer::step_time(const std::vector<LaneSpan>& shares) const {
  double longest = 0;
  for (std::size_t rank = 0; rank < shares.size(); ++rank)
    longest = std::max(longest, shares[rank].count * lane_seconds_[rank]);
  return longest;
}

// Each lane goes to the worker that would finish it first.
std::vector<LaneSpan> LaneBalancer::fastest_shares() const {
  std::vector<double> known;
  std::ranges::copy_if(lane_seconds_, std::back_inserter(known), [](double time) { return time > 0; });
  if (known.empty()) return shares_;
  std::ranges::sort(known);
  const double usual = known[(known.size() - 1) / 2];
  // Small differences are noise, and even runs sum to fewer gradients.
  const auto cost = [&](std::size_t rank) {
    const double time = lane_seconds_[rank];
    return time == 0 || (time > usual * kLeastGain && time < usual / kLeastGain) ? usual : time;
  };

  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (std::size_t rank = 0; rank < computes_.size(); ++rank) {
    if (computes_[rank]) offers.emplace(cost(rank), rank);
  }
  std::vector<LaneSpan> shares(computes_.size());
  for (std::uint32_t lane = 0; lane < lanes_; ++lane) {
    const std::size_t rank = offers.top().second;
    offers.pop();
    offers.emplace((++shares[rank].count + 1) * cost(rank), rank);
  }
  for (std::size_t rank = 1; rank < shares.size(); ++rank) shares[rank].first = shares[rank - 1].end();
  return shares;
}

bool LaneBalancer::reconsider() {
  if (!measure()) return false;
  const auto same = [](const std::vector<LaneSpan>& one, const std::vector<LaneSpan>& other) {
    return std::ranges::equal(one, other, {}, &LaneSpan::count, &LaneSpan::count);
  };
  std::vector<LaneSpan> next = even_shares();
  periods_uneven_ = same(shares_, next) ? 0 : periods_uneven_ + 1;
  if (periods_uneven_ < kPeriodsToRetry) {
    next = fastest_shares();
    periods_amiss_ = step_time(next) < kLeastGain * step_time(shares_) ? periods_amiss_ + 1 : 0;
    if (periods_amiss_ < kPeriodsToAct) return false;
  }
  periods_amiss_ = 0;
  shares_ = std::move(next);
  return true;
}

}  // namespace lockstep
