#pragma once

#include <vector>

#include "job/lanes.h"
#include "transport/messages/messages.h"

namespace lockstep {

// Shares the lanes between workers, evenly unless some are slower for long enough that fewer lanes for them
// would shorten a step by a fifth.
class LaneBalancer {
 public:
  // Says for each rank whether it may compute. At least one may.
  LaneBalancer(std::uint32_t lanes, std::vector<bool> computes);

  // By rank.
  const std::vector<LaneSpan>& shares() const { return shares_; }
  void hear(std::uint32_t rank, const message::Pace& pace) { latest_[rank] = pace; }
  // Call it once a heartbeat. Returns whether the shares have changed.
  bool reconsider();

 private:
  std::vector<LaneSpan> even_shares() const;
  bool measure();
  std::vector<LaneSpan> fastest_shares() const;
  double step_time(const std::vector<LaneSpan>& shares) const;

  std::uint32_t lanes_;
  std::vector<bool> computes_;
  std::vector<LaneSpan> shares_;
  std::vector<message::Pace> latest_;
  std::vector<message::Pace> measured_;  // At the start of the period.
  std::vector<double> lane_seconds_;     // 0 if it is not known.
  unsigned beats_ = 0;
  unsigned periods_amiss_ = 0;
  unsigned periods_uneven_ = 0;
};

}  // namespace lockstep
