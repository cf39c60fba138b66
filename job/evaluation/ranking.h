#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>

// Metrics of the order that scores put samples in. Each sorts what it is given.
namespace lockstep::evaluation {

struct RankedSample {
  float score = 0;  // Never a NaN.
  float gain = 0;   // For a binary task, 0 or 1.
  float weight = 1;

  static auto fields(auto& self) { return std::tie(self.score, self.gain, self.weight); }
};

struct GroupedSample {
  std::uint64_t group = 0;
  RankedSample sample;

  static auto fields(auto& self) { return std::tie(self.group, self.sample); }
};

// The weighted share of (positive, negative) pairs in the right order, with a tie as half. Null without such
// a pair.
std::optional<double> area_under_curve(std::span<RankedSample> samples);

// Means over the groups that have a value; null if none has.
struct GroupMetrics {
  std::optional<double> auc;
  std::optional<double> ndcg;
  std::optional<double> ndcg_at_10;
};
GroupMetrics measure_groups(std::span<GroupedSample> samples, bool binary);

}  // namespace lockstep::evaluation
