#include "worker/scoring/item_ranking.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "devices/thread_pool.h"

namespace lockstep::evaluation {
namespace {

constexpr std::size_t kRankedAtOnce = 512;
constexpr std::size_t kStride = kRankedAtOnce + 16;
constexpr std::size_t kQueriesAtOnce = 128;

Kernels& host_kernels() {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  return *kernels;
}

// By query: the places among the items of those that it has seen, ascending.
class SeenPlaces {
 public:
  SeenPlaces(const RowSet& items, const Bags& seen, std::size_t first_sample, std::size_t count)
      : places_(count) {
    for (std::size_t row = 0; row < count; ++row) {
      std::vector<std::size_t>& places = places_[row];
      for (std::size_t at = seen.offsets[first_sample + row]; at < seen.offsets[first_sample + row + 1];
           ++at) {
        if (const std::optional<std::size_t> place = items.place_of(seen.ids[at])) places.push_back(*place);
      }
      std::ranges::sort(places);
      places.erase(std::ranges::unique(places).begin(), places.end());
    }
  }

  // Those in [first, end).
  std::span<const std::size_t> of(std::size_t row, std::size_t first, std::size_t end) const {
    return {std::ranges::lower_bound(places_[row], first), std::ranges::lower_bound(places_[row], end)};
  }

 private:
  std::vector<std::vector<std::size_t>> places_;
};

// The bits are those that its block has, on any device.
float score_of(const RowSet& items, ConstMatrix queries, std::size_t row, std::size_t place) {
  float score = 0;
  host_kernels().run(kernel::BatchedProduct{1,
                                            {queries.row_range(row, row + 1)},
                                            {items.rows().row_range(place, place + 1), 0, true},
                                            {packed_matrix(&score, 1, 1)}});
  return score;
}

// What a device finds out about some queries' scores. It keeps those of only a few blocks at a time.
struct BlockSummaries {
  // By block, and then by query.
  Array<float> at_least_own;
  Array<float> log_sums;
  // The scores of the items that were seen, and whose each one is.
  Array<float> seen_scores;
  std::vector<std::size_t> seen_by;
};

BlockSummaries summarise_blocks(Kernels& kernels, const RankedItems& items, ConstMatrix queries,
                                const Array<float>& own, const SeenPlaces& seen) {
  const std::size_t count = items.set.size();
  const std::size_t dim = queries.width;
  const std::size_t blocks = ceil_div(count, kRankedAtOnce);
  const std::size_t together = std::min<std::size_t>(blocks, kernels.has_one_stream() ? 64 : 1);
  Device& device = kernels.device();
  const Array<float> on_device = device.upload(Array<float>::copy_of({queries.data, queries.rows * dim}));
  const Array<float> limits = device.upload(own);
  const auto room = device.allocate<float>(together * queries.rows * kStride);
  std::size_t seen_count = 0;
  for (std::size_t row = 0; row < queries.rows; ++row) seen_count += seen.of(row, 0, count).size();
  const std::size_t cells = blocks * queries.rows;
  const auto results = device.allocate<float>(2 * cells + seen_count);
  std::vector<std::size_t> seen_by;

  for (std::size_t first = 0, end = 0; first < count; first = end) {
    // A short last block goes by itself.
    const std::size_t width = std::min(count - first, kRankedAtOnce);
    const std::size_t some = std::min(together, (count - first) / width);
    end = first + some * width;
    kernels.run(
        kernel::BatchedProduct{some,
                               {packed_matrix(on_device.data(), queries.rows, dim)},
                               {packed_matrix(&items.on_device[first * dim], width, dim), width * dim, true},
                               {{room.data(), queries.rows, width, kStride}, queries.rows * kStride}});
    const Matrix scores{room.data(), some * queries.rows, width, kStride};
    std::vector<float*> addresses;
    for (std::size_t row = 0; row < queries.rows; ++row) {
      for (const std::size_t place : seen.of(row, first, end)) {
        addresses.push_back(&scores((place - first) / width * queries.rows + row, (place - first) % width));
        seen_by.push_back(row);
      }
    }
    float* seen_scores = results.data() + 2 * cells + seen_by.size() - addresses.size();
    kernels.run(kernel::ReadRows{device.upload(Array<float*>::copy_of(addresses)).data(),
                                 nullptr,
                                 {},
                                 packed_matrix(seen_scores, addresses.size(), 1)});
    float* counts = &results[first / kRankedAtOnce * queries.rows];
    kernels.run(kernel::CountAtLeast{scores, limits.data(), queries.rows, counts});
    kernels.run(kernel::Softmax{scores, nullptr, packed_matrix(counts + cells, scores.rows, 1)});
  }
  const Array<float> found = device.download(results);
  return {found.slice(0, cells), found.slice(cells, cells), found.slice(2 * cells, seen_count),
          std::move(seen_by)};
}

void rank_some(Kernels& kernels, const RankedItems& items, ConstMatrix queries, const Batch& batch,
               std::size_t first, std::span<ItemRank> ranks) {
  const SeenPlaces seen(items.set, batch.seen, first, queries.rows);
  std::vector<std::optional<std::size_t>> places(queries.rows);
  const auto own = Array<float>::filled(queries.rows, NAN);
  for (std::size_t row = 0; row < queries.rows; ++row) {
    const std::optional<std::size_t> place = items.set.place_of(batch.next_items.ids[first + row]);
    if (place) own[row] = score_of(items.set, queries, row, *place);
    places[row] = place;
  }
  const BlockSummaries found = summarise_blocks(kernels, items, queries, own, seen);
  const std::size_t blocks = found.log_sums.size() / queries.rows;
  const auto room = Array<float>::allocate(queries.rows * (blocks + 1));
  const Matrix log_sums = packed_matrix(room.data(), queries.rows, blocks + 1);
  for (std::size_t at = 0; at < found.log_sums.size(); ++at) {
    ranks[at % queries.rows].rank += static_cast<std::uint32_t>(found.at_least_own[at]);
    log_sums(at % queries.rows, at / queries.rows) = found.log_sums[at];
  }
  for (std::size_t at = 0; at < found.seen_by.size(); ++at)
    ranks[found.seen_by[at]].rank -= found.seen_scores[at] >= own[found.seen_by[at]] ? 1 : 0;
  host_kernels().run(kernel::Softmax{log_sums.columns(0, blocks), nullptr, log_sums.columns(blocks, 1)});
  for (std::size_t row = 0; row < queries.rows; ++row) {
    const std::optional<std::size_t> place = places[row];
    if (!place) continue;
    ranks[row].loss = static_cast<double>(log_sums(row, blocks)) - own[row];
    if (!seen.of(row, *place, *place + 1).empty()) ranks[row].rank = 0;
  }
}

void choose_some(const RowSet& items, ConstMatrix queries, const SeenPlaces& seen, std::size_t count,
                 std::span<std::vector<ScoredItem>> best) {
  // Each list is a heap with its worst on top. Ids rise, so a later item must score higher to get in.
  const auto is_better = [](const ScoredItem& one, const ScoredItem& other) {
    return one.score != other.score ? one.score > other.score : one.id < other.id;
  };
  const auto room = Array<float>::allocate(queries.rows * kStride);
  for (std::size_t first = 0; first < items.size(); first += kRankedAtOnce) {
    const ConstMatrix rows = items.rows().row_range(first, std::min(first + kRankedAtOnce, items.size()));
    const Matrix scores{room.data(), queries.rows, rows.rows, kStride};
    host_kernels().run(kernel::BatchedProduct{1, {queries}, {rows, 0, true}, {scores}});
    for (std::size_t row = 0; row < scores.rows; ++row) {
      for (const std::size_t place : seen.of(row, first, first + rows.rows)) scores(row, place - first) = NAN;
      std::vector<ScoredItem>& heap = best[row];
      float least = heap.size() < count ? -INFINITY : heap.front().score;
      for (std::size_t i = 0; i < scores.width; ++i) {
        if (!(scores(row, i) > least)) continue;
        heap.push_back({items.id(first + i), scores(row, i)});
        std::ranges::push_heap(heap, is_better);
        if (heap.size() > count) {
          std::ranges::pop_heap(heap, is_better);
          heap.pop_back();
        }
        if (heap.size() == count) least = heap.front().score;
      }
    }
  }
  for (std::vector<ScoredItem>& heap : best) std::ranges::sort_heap(heap, is_better);
}

}  // namespace

std::vector<ItemRank> rank_next_items(Kernels& kernels, const RankedItems& items, ConstMatrix queries,
                                      const Batch& batch) {
  std::vector<ItemRank> ranks(queries.rows);
  require(queries.stride == queries.width, "the queries lie end to end");
  if (items.set.size() == 0) return ranks;
  parallel_blocks(queries.rows, kQueriesAtOnce, [&](std::size_t begin, std::size_t end) {
    rank_some(kernels, items, queries.row_range(begin, end), batch, begin,
              std::span(ranks).subspan(begin, end - begin));
  });
  return ranks;
}

std::vector<std::vector<ScoredItem>> best_items(const RowSet& items, ConstMatrix queries, const Bags& seen,
                                                std::size_t count) {
  std::vector<std::vector<ScoredItem>> best(queries.rows);
  parallel_blocks(queries.rows, kQueriesAtOnce, [&](std::size_t begin, std::size_t end) {
    choose_some(items, queries.row_range(begin, end), SeenPlaces(items, seen, begin, end - begin), count,
                std::span(best).subspan(begin, end - begin));
  });
  return best;
}

}  // namespace lockstep::evaluation
