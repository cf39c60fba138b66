#include "job/lane_batch.h"

#include <algorithm>

#include "base/numeric/elementary.h"
#include "base/numeric/philox.h"
#include "data/sampling/sample_order.h"

namespace lockstep {
namespace {

// Uniformly, with replacement, and the same for all lanes of a step.
std::vector<std::size_t> sampled_places(const Job& job, std::uint64_t step, std::uint64_t count,
                                        std::size_t items) {
  const std::uint64_t key = numeric::stream_key(job.seed(), "negatives");
  std::vector<std::size_t> places(count);
  for (std::uint32_t draw = 0; draw < count; ++draw) {
    const numeric::RandomWords random = numeric::philox(key, draw, 0, step);
    places[draw] = (std::uint64_t{random.word[0]} << 32U | random.word[1]) % items;
  }
  return places;
}

// An item is a candidate if it is sampled, or is among the next items, which follow their counts. No item is
// there twice, so none is a negative for itself.
Candidates candidates_among(const Catalogue& catalogue, std::span<const std::uint64_t> next_items,
                            std::vector<std::size_t> places) {
  const double unsampled =
      static_cast<double>(places.size()) * numeric::log1p(-1 / static_cast<double>(catalogue.ids.size()));
  for (const std::uint64_t item : next_items)
    places.push_back(
        static_cast<std::size_t>(std::ranges::lower_bound(catalogue.ids, item) - catalogue.ids.begin()));
  std::ranges::sort(places);
  places.erase(std::ranges::unique(places).begin(), places.end());

  Candidates candidates{Array<std::uint64_t>::allocate(places.size()), Array<float>::allocate(places.size())};
  std::map<std::uint64_t, float> by_count;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::uint64_t count = catalogue.counts[places[i]];
    const auto [known, is_new] = by_count.try_emplace(count);
    if (is_new && count < catalogue.total) {
      const double share = static_cast<double>(count) / static_cast<double>(catalogue.total);
      const double absent =
          numeric::exp(unsampled + static_cast<double>(next_items.size()) * numeric::log1p(-share));
      known->second = static_cast<float>(-numeric::log1p(-absent));
    }
    candidates.ids[i] = catalogue.ids[places[i]];
    candidates.corrections[i] = known->second;
  }
  return candidates;
}

void add_candidates(const Job& job, const Catalogue& catalogue, std::uint64_t step, const Bags& of_batch,
                    LaneBatch& own) {
  const Negatives negatives = job.model.negatives.value_or(Negatives());
  const std::vector<std::size_t> sampled = sampled_places(job, step, negatives.sampled, catalogue.ids.size());
  const Candidates for_all = negatives.kind == Negatives::Kind::kBatch
                                 ? candidates_among(catalogue, of_batch.ids.span(), {})
                                 : Candidates{catalogue.ids};
  const Bags& next = own.batch.next_items;
  for (std::size_t lane = 0; lane < own.lanes; ++lane) {
    const std::size_t first = next.offsets[own.samples_before(lane)];
    const std::span items =
        next.ids.span().subspan(first, next.offsets[own.samples_before(lane + 1)] - first);
    own.candidates.push_back(items.empty()     ? Candidates()
                             : sampled.empty() ? for_all
                                               : candidates_among(catalogue, items, sampled));
  }
}

}  // namespace

LaneBatch read_lanes(const Job& job, const BatchSchedule& batches, const Samples& samples, double mean_weight,
                     std::uint64_t step, LaneSpan lanes) {
  const data::sampling::SampleOrder order{samples.size(), job.seed(), job.data.shuffle};
  const auto place = [&](std::uint64_t lane) {
    return std::min(lane * batches.lane_rows(), batches.batch_size(step));
  };
  const auto read = [&](std::uint64_t first, std::uint64_t end) {
    const std::uint64_t epoch = batches.epoch(step);
    return samples.read_for_training(order.at(epoch, batches.first_position(step) + first, end - first),
                                     order.turn(epoch));
  };
  LaneBatch own{read(place(lanes.first), place(lanes.end())), lanes.count, batches.lane_rows(),
                lanes.first * batches.lane_rows()};
  Batch& batch = own.batch;
  // With a mean of 1, one rate suits weights in any unit.
  const Array<float> weights = std::exchange(batch.weights, Array<float>::allocate(batch.weights.size()));
  std::ranges::transform(weights, batch.weights.begin(),
                         [&](float weight) { return static_cast<float>(weight / mean_weight); });
  if (job.data.is_text() && job.data.format == kJsonLines) {
    // A sample's loss is a mean over all its positions, and the step's is one over those that are learnt.
    const Array<float> labels = read(0, batches.batch_size(step)).labels;
    const auto learnt = std::ranges::count_if(labels, [](float label) { return label != kNoLabel; });
    batch.weights =
        Array<float>::filled(batch.size, static_cast<float>(labels.size()) /
                                             static_cast<float>(std::max<std::ptrdiff_t>(learnt, 1)));
  }
  if (!job.data.is_event_log()) return own;

  // A sample's loss is a sum over its next items, and the step's is their mean over the whole batch.
  const Bags of_batch = read(0, batches.batch_size(step)).next_items;
  batch.weights = Array<float>::filled(
      batch.size, static_cast<float>(batches.batch_size(step)) / static_cast<float>(of_batch.ids.size()));
  add_candidates(job, samples.catalogue(), step, of_batch, own);
  return own;
}

}  // namespace lockstep
