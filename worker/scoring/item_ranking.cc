#include "worker/scoring/item_ranking.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "devices/thread_pool.h"
#include "ops/kernels/kernels.h"

namespace lockstep::evaluation {
namespace {

constexpr std::size_t kRankedAtOnce = 512;
constexpr std::size_t kQueriesAtOnce = 128;

Kernels& host_kernels() {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  return *kernels;
}

// The scores of some queries, block by block.
class ScoreBlocks {
 public:
  ScoreBlocks(const RowSet& items, ConstMatrix queries, const Bags& seen, std::size_t first_sample)
      : items_(items),
        queries_(queries),
        scores_(Array<float>::allocate(queries.rows * kStride)),
        seen_(queries.rows) {
    for (std::size_t row = 0; row < queries.rows; ++row) {
      std::vector<std::size_t>& places = seen_[row];
      for (std::size_t at = seen.offsets[first_sample + row]; at < seen.offsets[first_sample + row + 1];
           ++at) {
        if (const std::optional<std::size_t> place = items.place_of(seen.ids[at])) places.push_back(*place);
      }
      std::ranges::sort(places);
      places.erase(std::ranges::unique(places).begin(), places.end());
    }
  }

  std::size_t blocks() const { return ceil_div(items_.size(), kRankedAtOnce); }

  // They last until the next call.
  Matrix scores(std::size_t block) const {
    const std::size_t first = block * kRankedAtOnce;
    const ConstMatrix rows = items_.rows().row_range(first, std::min(first + kRankedAtOnce, items_.size()));
    const Matrix scores{scores_.data(), queries_.rows, rows.rows, kStride};
    host_kernels().run(kernel::BatchedProduct{1, {queries_}, {rows, 0, true}, {scores}});
    return scores;
  }

  // The bits are those that its block has.
  float score(std::size_t row, std::size_t place) const {
    float score = 0;
    host_kernels().run(kernel::BatchedProduct{1,
                                              {queries_.row_range(row, row + 1)},
                                              {items_.rows().row_range(place, place + 1), 0, true},
                                              {packed_matrix(&score, 1, 1)}});
    return score;
  }

  bool has_seen(std::size_t row, std::size_t place) const {
    return std::ranges::binary_search(seen_[row], place);
  }

  std::span<const std::size_t> seen_in(std::size_t row, std::size_t block) const {
    return {std::ranges::lower_bound(seen_[row], block * kRankedAtOnce),
            std::ranges::lower_bound(seen_[row], (block + 1) * kRankedAtOnce)};
  }

 private:
  static constexpr std::size_t kStride = kRankedAtOnce + 16;

  const RowSet& items_;
  ConstMatrix queries_;
  Array<float> scores_;
  std::vector<std::vector<std::size_t>> seen_;  // By query: places among the items, ascending.
};

std::uint32_t count_at_least(const float* scores, std::size_t count, float limit) {
  // A fixed length lets the compiler use vectors.
  constexpr std::size_t kRun = 32;
  std::uint32_t found = 0;
  for (; count >= kRun; count -= kRun, scores += kRun) {
    for (std::size_t i = 0; i < kRun; ++i) found += scores[i] >= limit ? 1 : 0;
  }
  for (std::size_t i = 0; i < count; ++i) found += scores[i] >= limit ? 1 : 0;
  return found;
}

void rank_some(const RowSet& items, ConstMatrix queries, const Batch& batch, std::size_t first,
               std::span<ItemRank> ranks) {
  const ScoreBlocks all(items, queries, batch.seen, first);
  std::vector<std::optional<std::size_t>> places(queries.rows);
  std::vector<float> own(queries.rows, NAN);
  for (std::size_t row = 0; row < queries.rows; ++row) {
    const std::optional<std::size_t> place = items.place_of(batch.next_items.ids[first + row]);
    if (place) own[row] = all.score(row, *place);
    places[row] = place;
  }
  const auto room = Array<float>::allocate(queries.rows * (all.blocks() + 1));
  const Matrix log_sums = packed_matrix(room.data(), queries.rows, all.blocks() + 1);
  for (std::size_t block = 0; block < all.blocks(); ++block) {
    const Matrix scores = all.scores(block);
    for (std::size_t row = 0; row < queries.rows; ++row) {
      ranks[row].rank += count_at_least(scores.row(row), scores.width, own[row]);
      for (const std::size_t place : all.seen_in(row, block))
        ranks[row].rank -= scores(row, place % kRankedAtOnce) >= own[row] ? 1 : 0;
    }
    host_kernels().run(kernel::Softmax{scores, nullptr, log_sums.columns(block, 1)});
  }
  host_kernels().run(
      kernel::Softmax{log_sums.columns(0, all.blocks()), nullptr, log_sums.columns(all.blocks(), 1)});
  for (std::size_t row = 0; row < queries.rows; ++row) {
    const std::optional<std::size_t> place = places[row];
    if (!place) continue;
    ranks[row].loss = static_cast<double>(log_sums(row, all.blocks())) - own[row];
    if (all.has_seen(row, *place)) ranks[row].rank = 0;
  }
}

void choose_some(const RowSet& items, const ScoreBlocks& all, std::size_t count,
                 std::span<std::vector<ScoredItem>> best) {
  // Each list is a heap with its worst on top. Ids rise, so a later item must score higher to get in.
  const auto is_better = [](const ScoredItem& one, const ScoredItem& other) {
    return one.score != other.score ? one.score > other.score : one.id < other.id;
  };
  for (std::size_t block = 0; block < all.blocks(); ++block) {
    const Matrix scores = all.scores(block);
    for (std::size_t row = 0; row < scores.rows; ++row) {
      for (const std::size_t place : all.seen_in(row, block)) scores(row, place % kRankedAtOnce) = NAN;
      std::vector<ScoredItem>& heap = best[row];
      float least = heap.size() < count ? -INFINITY : heap.front().score;
      for (std::size_t i = 0; i < scores.width; ++i) {
        if (!(scores(row, i) > least)) continue;
        heap.push_back({items.id(block * kRankedAtOnce + i), scores(row, i)});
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

std::vector<ItemRank> rank_next_items(const RowSet& items, ConstMatrix queries, const Batch& batch) {
  std::vector<ItemRank> ranks(queries.rows);
  if (items.size() == 0) return ranks;
  parallel_blocks(queries.rows, kQueriesAtOnce, [&](std::size_t begin, std::size_t end) {
    rank_some(items, queries.row_range(begin, end), batch, begin,
              std::span(ranks).subspan(begin, end - begin));
  });
  return ranks;
}

std::vector<std::vector<ScoredItem>> best_items(const RowSet& items, ConstMatrix queries, const Bags& seen,
                                                std::size_t count) {
  std::vector<std::vector<ScoredItem>> best(queries.rows);
  parallel_blocks(queries.rows, kQueriesAtOnce, [&](std::size_t begin, std::size_t end) {
    choose_some(items, ScoreBlocks(items, queries.row_range(begin, end), seen, begin), count,
                std::span(best).subspan(begin, end - begin));
  });
  return best;
}

}  // namespace lockstep::evaluation
