// Ranking over all items, and the choice of negatives, against plain references.

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/numeric/philox.h"
#include "job/lane_batch.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "worker/scoring/item_ranking.h"

namespace lockstep::testing {
namespace {

std::uint32_t drawn(std::uint64_t stream, std::size_t index, std::uint32_t below) {
  return numeric::philox(stream, static_cast<std::uint32_t>(index), 0, 0).word[0] % below;
}

// Small whole numbers, whose products are exact and often tie.
Array<float> whole_numbers(std::uint64_t stream, std::size_t count) {
  auto floats = Array<float>::allocate(count);
  for (std::size_t at = 0; at < count; ++at) floats[at] = static_cast<float>(drawn(stream, at, 7)) - 3;
  return floats;
}

// Sample r has r % `most` of them, or one each. Some ids are beyond the items.
Bags lists(std::uint64_t stream, std::size_t samples, std::size_t most, std::uint32_t ids) {
  Bags bags{Array<std::uint32_t>::filled(samples + 1, 0)};
  for (std::size_t row = 0; row < samples; ++row)
    bags.offsets[row + 1] = bags.offsets[row] + static_cast<std::uint32_t>(most == 1 ? 1 : row % most);
  bags.ids = Array<std::uint64_t>::allocate(bags.offsets[samples]);
  for (std::size_t at = 0; at < bags.ids.size(); ++at) bags.ids[at] = drawn(stream, at, ids);
  return bags;
}

TEST(ItemRanking, IsThatOfSortingAllScores) {
  constexpr std::size_t kDim = 5;
  constexpr std::size_t kQueries = 150;
  for (const std::uint32_t count : {3U, 512U, 1100U}) {
    const TableRows table{Array<std::uint64_t>::allocate(count), whole_numbers(1, count * kDim)};
    std::iota(table.ids.begin(), table.ids.end(), 0);
    const RowSet items({&table, 1}, kDim);
    const Array<float> floats = whole_numbers(2, kQueries * kDim);
    const ConstMatrix queries = packed_matrix(floats.data(), kQueries, kDim);
    const Batch batch{.size = kQueries,
                      .next_items = lists(3, kQueries, 1, count + count / 10 + 1),
                      .seen = lists(4, kQueries, 90, count + 5)};
    const std::vector<evaluation::ItemRank> ranks =
        evaluation::rank_next_items(*cpu_kernels(), {items, *open_cpu()}, queries, batch);
    const std::shared_ptr<Kernels> gpu = testing::cuda_kernels_on_host(testing::following_device());
    EXPECT_TRUE(std::ranges::equal(
        evaluation::rank_next_items(*gpu, {items, gpu->device()}, queries, batch), ranks,
        [](const auto& one, const auto& other) { return one.rank == other.rank && one.loss == other.loss; }));
    const auto best = evaluation::best_items(items, queries, batch.seen, 7);

    for (std::size_t row = 0; row < kQueries; ++row) {
      const std::set seen(batch.seen.ids.data() + batch.seen.offsets[row],
                          batch.seen.ids.data() + batch.seen.offsets[row + 1]);
      std::vector<double> scores;
      std::set<std::pair<double, std::uint64_t>> unseen;  // The best first.
      double sum = 0;
      for (std::uint64_t id = 0; id < count; ++id) {
        scores.push_back(
            std::inner_product(queries.row(row), queries.row(row) + kDim, &table.values[id * kDim], 0.0));
        sum += std::exp(scores.back());
        if (!seen.contains(id)) unseen.emplace(-scores.back(), id);
      }
      ASSERT_EQ(best[row].size(), std::min<std::size_t>(7, unseen.size()));
      for (auto expected = unseen.begin(); const evaluation::ScoredItem& item : best[row])
        EXPECT_EQ(std::pair(-double{item.score}, item.id), *expected++);

      const std::uint64_t next = batch.next_items.ids[row];
      ASSERT_EQ(ranks[row].loss.has_value(), next < count);
      const auto is_no_worse = [&](const auto& each) { return -each.first >= scores[next]; };
      EXPECT_EQ(ranks[row].rank,
                next >= count || seen.contains(next) ? 0 : std::ranges::count_if(unseen, is_no_worse));
      if (next < count) {
        EXPECT_NEAR(ranks[row].loss.value_or(0), std::log(sum) - scores[next], 1e-4);
      }
    }
  }
}

// Each sample's next item is drawn so that low ids are common.
class SkewedEvents final : public Samples {
 public:
  static constexpr std::uint32_t kItems = 40;

  std::uint64_t size() const override { return 20'000; }
  std::string locator() const override { return {}; }

  Batch read(std::span<const std::uint64_t> numbers) const override {
    Batch batch{.size = numbers.size(), .next_items = lists(0, numbers.size(), 1, 1)};
    std::ranges::transform(numbers, batch.next_items.ids.begin(), item_of);
    return batch;
  }

  Catalogue catalogue() const override {
    static const Catalogue kAll = [&] {
      const Catalogue all{Array<std::uint64_t>::allocate(kItems), Array<std::uint64_t>::filled(kItems, 0),
                          size()};
      std::iota(all.ids.begin(), all.ids.end(), 0);
      for (std::uint64_t number = 0; number < size(); ++number) ++all.counts[item_of(number)];
      return all;
    }();
    return kAll;
  }

 private:
  static std::uint64_t item_of(std::uint64_t number) {
    return drawn(5, number, 1 + drawn(6, number, kItems));
  }
};

// So the corrected sum over the candidates estimates the sum over all items without bias.
TEST(Negatives, AreCorrectedByTheirChanceToBeChosen) {
  constexpr std::uint64_t kSteps = 1250;
  const SkewedEvents samples;
  Job job;
  job.data.event_user = "user";
  job.train.batch = 16;
  job.train.lanes = 2;
  job.train.epochs = 1;
  for (const Negatives negatives :
       {Negatives{Negatives::Kind::kSampled, 10}, Negatives{Negatives::Kind::kBatch}}) {
    job.model.negatives = negatives;
    std::map<std::uint64_t, double> weights;
    for (std::uint64_t step = 0; step < kSteps; ++step) {
      const LaneBatch alone = read_lanes(job, {job.train, samples.size()}, samples, 1, step, {1, 1});
      const Candidates& own = alone.candidates.at(0);
      ASSERT_TRUE(std::ranges::equal(
          own.ids,
          read_lanes(job, {job.train, samples.size()}, samples, 1, step, {0, 2}).candidates.at(1).ids));
      for (const std::uint64_t next : alone.batch.next_items.ids)
        ASSERT_EQ(std::ranges::count(own.ids, next), 1);
      for (std::size_t at = 0; at < own.ids.size(); ++at)
        weights[own.ids[at]] += std::exp(own.corrections[at]) / kSteps;
    }
    for (const std::uint64_t item : {0, 5, 15}) EXPECT_NEAR(weights[item], 1, 0.12) << item;
  }
}

}  // namespace
}  // namespace lockstep::testing
