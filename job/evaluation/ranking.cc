#include "job/evaluation/ranking.h"

#include <algorithm>
#include <functional>
#include <numbers>
#include <vector>

#include "base/numeric/elementary.h"

namespace lockstep::evaluation {
namespace {

// Calls visit(run) for each run of elements with one key.
template <class Element, class Key, class Visit>
void for_runs(std::span<Element> sorted, Key key, const Visit& visit) {
  for (auto first = sorted.begin(); first != sorted.end();) {
    const auto end =
        std::find_if(first, sorted.end(), [&](const Element& each) { return each.*key != (*first).*key; });
    visit(std::span(first, end));
    first = end;
  }
}

// Samples that tie share their places evenly, so the order of a file's rows cannot flatter a model.
double discounted_gain(std::span<RankedSample> samples, float RankedSample::* key, std::size_t places) {
  std::ranges::sort(samples, std::greater(),
                    [key](const RankedSample& each) { return std::pair(each.*key, each.gain); });
  double total = 0;
  std::size_t place = 0;
  for_runs(samples, key, [&](std::span<RankedSample> tied) {
    double gain = 0;
    double discount = 0;
    for (const RankedSample& sample : tied) {
      gain += sample.gain;
      if (++place <= places) discount += std::numbers::ln2 / numeric::log(static_cast<double>(place) + 1);
    }
    total += discount * gain / static_cast<double>(tied.size());
  });
  return total;
}

std::optional<double> ndcg_of(std::span<RankedSample> samples, std::size_t places) {
  const double ideal = discounted_gain(samples, &RankedSample::gain, places);
  if (ideal == 0) return std::nullopt;
  return discounted_gain(samples, &RankedSample::score, places) / ideal;
}

class WeightedMean {
 public:
  void add(const std::optional<double>& value, double weight) {
    if (!value) return;
    sum_ += *value * weight;
    weight_ += weight;
  }
  std::optional<double> value() const { return weight_ > 0 ? std::optional(sum_ / weight_) : std::nullopt; }

 private:
  double sum_ = 0;
  double weight_ = 0;
};

}  // namespace

std::optional<double> area_under_curve(std::span<RankedSample> samples) {
  // The order of ties is the library's choice, and would show in the sums of their weights.
  std::ranges::sort(samples, {}, [](const RankedSample& each) { return std::pair(each.score, each.weight); });
  double positives = 0;
  double negatives = 0;
  double ordered = 0;
  for_runs(samples, &RankedSample::score, [&](std::span<RankedSample> tied) {
    double positive = 0;
    double negative = 0;
    for (const RankedSample& sample : tied) (sample.gain > 0 ? positive : negative) += sample.weight;
    ordered += positive * (negatives + negative / 2);
    positives += positive;
    negatives += negative;
  });
  if (positives == 0 || negatives == 0) return std::nullopt;
  return ordered / positives / negatives;
}

GroupMetrics measure_groups(std::span<GroupedSample> samples, bool binary) {
  constexpr std::size_t kTopPlaces = 10;
  const bool has_gains =
      std::ranges::all_of(samples, [](const GroupedSample& each) { return each.sample.gain >= 0; });
  std::ranges::sort(samples, {},
                    [](const GroupedSample& each) { return std::pair(each.group, each.sample.weight); });
  WeightedMean auc;
  WeightedMean ndcg;
  WeightedMean top_ndcg;
  std::vector<RankedSample> members;
  for_runs(samples, &GroupedSample::group, [&](std::span<GroupedSample> group) {
    members.resize(group.size());
    std::ranges::transform(group, members.begin(), &GroupedSample::sample);
    double weight = 0;
    for (const RankedSample& member : members) weight += member.weight;
    if (binary) auc.add(area_under_curve(members), weight);
    if (!has_gains) return;
    const double mean_weight = weight / static_cast<double>(members.size());
    ndcg.add(ndcg_of(members, members.size()), mean_weight);
    top_ndcg.add(ndcg_of(members, kTopPlaces), mean_weight);
  });
  return {auc.value(), ndcg.value(), top_ndcg.value()};
}

}  // namespace lockstep::evaluation
