#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <random>

#include "store/optimizers/optimizer.h"
#include "store/tables/id_groups.h"
#include "store/tables/table.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using std::size_t;
using Ids = std::vector<std::uint64_t>;
using Floats = std::vector<float>;

constexpr std::uint64_t kTopBit = std::uint64_t{1} << 63;

template <class T>
std::vector<T> listed(const Array<T>& array) {
  return {array.begin(), array.end()};
}

Array<std::uint64_t> array_of(const Ids& ids) { return Array<std::uint64_t>::copy_of(ids); }

// Distinct: the extremes, then ids that differ only in their low bits, or only in their high ones.
Ids awkward_ids(size_t count) {
  Ids ids{0, kTopBit, UINT64_MAX};
  for (std::uint64_t i = 1; ids.size() < count; ++i) ids.push_back(i % 2 == 0 ? i << 40U : i);
  return ids;
}

void expect_plain_grouping(const Ids& ids, const std::vector<LaneRun>& runs, const Placement& placement) {
  std::map<std::uint64_t, std::vector<std::uint32_t>> positions;
  std::vector<Ids> by_owner(placement.owners());
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    if (!positions.contains(ids[i])) by_owner[placement.owner_of(ids[i])].push_back(ids[i]);
    positions[ids[i]].push_back(i);
  }
  const IdGroups groups = group_ids(ids, runs, placement, *cpu_kernels());
  for (size_t owner = 0; owner < by_owner.size(); ++owner)
    ASSERT_EQ(listed(groups.ids_of(owner)), by_owner[owner]);
  ASSERT_EQ(groups.offsets.size(), positions.size() + 1);
  for (size_t i = 0; i < positions.size(); ++i) {
    ASSERT_EQ(listed(groups.order.slice(groups.offsets[i], groups.offsets[i + 1] - groups.offsets[i])),
              positions[groups.distinct[i]]);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    ASSERT_EQ(groups.distinct[groups.index[i]], ids[i]);
    ASSERT_EQ(groups.lanes[i],
              std::ranges::upper_bound(runs, size_t{groups.order[i]}, {}, &LaneRun::end)->lane);
  }
}

TEST(IdGroups, MatchAPlainGrouping) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Ids pool = awkward_ids(1 + random() % 2000);
    Ids ids;
    std::vector<LaneRun> runs;
    for (std::uint16_t lane = 1; lane < 12; lane += 3) {
      for (size_t count = random() % (seed + 1); count > 0; --count)
        ids.push_back(pool[random() % pool.size()]);
      runs.push_back({ids.size(), lane});
    }
    expect_plain_grouping(ids, runs, Placement(1 + seed % 5, 0));
  }
}

TEST(Placement, CoversEveryBlockOnceAndSpreadsCountingIds) {
  for (const size_t owners : {1, 3, 7, 16}) {
    const Placement placement(owners, 5 * kDenseBlock);
    std::vector<double> counts(owners);
    for (std::uint64_t id = 0; id < 2000 * owners; ++id) ++counts.at(placement.owner_of(id));
    size_t covered = 0;
    for (size_t owner = 0; owner < owners; ++owner) {
      for (const DenseRange run : placement.runs(owner))
        EXPECT_EQ(run.first, std::exchange(covered, run.end()));
      EXPECT_NEAR(counts[owner], 2000, 200);
    }
    EXPECT_EQ(covered, 5 * kDenseBlock);
  }
}

TEST(Placement, CutsStripsWhereTheCopyChangesOrOneIsFull) {
  std::vector<std::uint16_t> copies(kSlots, 1);
  std::fill_n(copies.begin(), kSlots / 8, Placement::kNobody);
  constexpr size_t kHalf = Placement::kStripFloats / 2;
  const Placement placement(2, std::vector<std::uint16_t>(kSlots, 0), copies, 8 * kHalf);
  std::vector<size_t> sizes;
  for (const Placement::Strip& strip : placement.strips(0)) {
    EXPECT_EQ(strip.copy, sizes.empty() ? Placement::kNobody : 1);
    sizes.push_back(strip.range.size / kHalf);
  }
  EXPECT_EQ(sizes, (std::vector<size_t>{1, 2, 2, 2, 1}));
  EXPECT_TRUE(placement.strips(1).empty());
  EXPECT_EQ(placement.held_by(1).count(), kSlots - kSlots / 8);
  EXPECT_THROW(Placement(1, std::vector<std::uint16_t>(kSlots, 0), copies, 0), Error);
}

TEST(RowIndex, NumbersAnyIdsInOrderAsItGrows) {
  Ids ids = awkward_ids(50'000);
  RowIndex index;
  std::vector<std::uint32_t> rows(ids.size());
  for (const size_t size : {0, 1, 3, 2000, 50'000}) {
    index.add(std::span(ids).subspan(index.size(), size - index.size()));
    index.find(ids, rows.data());
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(rows[i], i < size ? i : RowIndex::kAbsent);
  }
  Ids listed;
  for (size_t slot = 0; slot < kSlots; ++slot) index.list(slot, index.size(), listed);
  std::ranges::sort(listed);
  std::ranges::sort(ids);
  EXPECT_EQ(listed, ids);
  EXPECT_NE(testing::error_of([&] { index.add(Ids{kTopBit}); }).find("one id twice"), std::string::npos);
}

TEST(Table, AReadAddsNothingAndGivesTheRowThatAnUpdateStartsFrom) {
  constexpr size_t kWidth = 100;  // So that the rows fill several chunks.
  const Array<std::uint64_t> ids = array_of(awkward_ids(10'000));
  Table table(cpu_kernels(), kWidth, kWidth, {7, 0.5F});
  Floats expected = listed(table.read(ids));
  EXPECT_EQ(table.size(), 0);
  EXPECT_GT(std::ranges::max(expected), 0.49F);
  EXPECT_LE(std::ranges::max(expected), 0.5F);
  for (const auto& [first, count] : {std::pair<size_t, size_t>{9000, 1000}, {0, 3}, {0, 0}, {1, 9500}}) {
    const auto gradients = Array<float>::allocate(count * kWidth);
    for (size_t i = 0; i < gradients.size(); ++i)
      expected[first * kWidth + i] -= gradients[i] = static_cast<float>(i % 1001);
    table.update(ids.slice(first, count), gradients, {.rate = 1});
    ASSERT_TRUE(listed(table.read(ids)) == expected);
  }
  EXPECT_EQ(table.size(), ids.size());
}

TEST(Optimizer, SchedulesFollowTheirFormulas) {
  const auto rate = [](Schedule schedule, std::uint64_t warmup, int step) {
    return Optimizer({.rate = 2, .warmup = warmup, .schedule = schedule, .final_rate = 0.5},
                     WeightKind::kDense, 110)
        .rate_at(step);
  };
  for (int step = 0; step < 110; ++step) {
    const double rising = 2 * (step + 1) / 10.0;
    const double done = (step - 10) / 100.0;
    EXPECT_DOUBLE_EQ(rate(Schedule::kConstant, 0, step), 2);
    EXPECT_DOUBLE_EQ(rate(Schedule::kConstant, 10, step), std::min(rising, 2.0));
    EXPECT_NEAR(rate(Schedule::kLinear, 10, step), step < 10 ? rising : 2 - 1.5 * done, 1e-14);
    EXPECT_NEAR(rate(Schedule::kCosine, 10, step),
                step < 10 ? rising : 0.5 + 0.75 * (1 + std::cos(std::numbers::pi * done)), 1e-14);
    EXPECT_DOUBLE_EQ(rate(Schedule::kCosine, 500, step), 2 * (step + 1) / 500.0);
  }
}

constexpr size_t kRowWidth = 19;
using Row = std::array<double, kRowWidth>;
// Takes the step's number from 1, its gradient, and the weights to change.
using PlainRule = std::function<void(int, const Row&, Row&)>;

// Steps one row with gradients that are clipped by half, and returns how it ends.
Floats expect_to_follow(const OptimizerSettings& settings, const PlainRule& plain,
                        WeightKind kind = WeightKind::kTable) {
  const Optimizer optimizer(settings, kind, 50);
  Table table(cpu_kernels(), kRowWidth, optimizer.state_floats(kRowWidth), {3, 0.5F});
  const Array<std::uint64_t> id = array_of({UINT64_MAX});
  Row weights{};
  std::ranges::copy(table.read(id), weights.begin());
  for (int step = 0; step < 50; ++step) {
    const auto raw = Array<float>::allocate(kRowWidth);
    Row clipped{};
    for (size_t i = 0; i < kRowWidth; ++i) {
      raw[i] = static_cast<float>(std::sin(static_cast<double>(1 + step * (i + 3))) +
                                  0.01 * static_cast<double>(i));
      clipped[i] = raw[i] / 2;
    }
    table.update(id, raw, optimizer.at(step, step, 0.5F));
    plain(step + 1, clipped, weights);
  }
  const Floats ended = listed(table.read(id));
  for (size_t i = 0; i < kRowWidth; ++i) EXPECT_NEAR(ended[i], weights[i], 1e-5) << "weight " << i;
  return ended;
}

// Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches", with beta = epsilon.
TEST(Optimizer, Ftrl) {
  constexpr double kAlpha = 0.2;
  constexpr double kBeta = 0.1;
  constexpr double kL1 = 1.5;
  constexpr double kL2 = 0.7;
  Row z{};
  Row n{};
  const Floats ended = expect_to_follow(
      {.kind = "ftrl", .rate = kAlpha, .epsilon = kBeta, .l1 = kL1, .l2 = kL2},
      [&](int step, const Row& g, Row& w) {
        for (size_t i = 0; i < kRowWidth; ++i) {
          if (step == 1)
            z[i] = -w[i] * kBeta / kAlpha;  // The paper's weights start at zero, and these do not.
          z[i] += g[i] - (std::sqrt(n[i] + g[i] * g[i]) - std::sqrt(n[i])) / kAlpha * w[i];
          n[i] += g[i] * g[i];
          w[i] = std::abs(z[i]) <= kL1
                     ? 0
                     : -(z[i] - std::copysign(kL1, z[i])) / ((kBeta + std::sqrt(n[i])) / kAlpha + kL2);
        }
      });
  EXPECT_GT(std::ranges::count(ended, 0.0F), 0);
  EXPECT_LT(std::ranges::count(ended, 0.0F), kRowWidth);
}

TEST(Optimizer, RowwiseAdagrad) {
  double squares = 0;
  expect_to_follow({.kind = "rowwise_adagrad", .rate = 0.1, .epsilon = 0.01, .weight_decay = 0.2},
                   [&](int /*step*/, Row g, Row& w) {
                     for (size_t i = 0; i < kRowWidth; ++i) g[i] += 0.2 * w[i];
                     for (const double each : g) squares += each * each / kRowWidth;
                     for (size_t i = 0; i < kRowWidth; ++i) w[i] -= 0.1 * g[i] / (std::sqrt(squares) + 0.01);
                   });
}

TEST(Optimizer, AdamW) {
  Row m{};
  Row v{};
  expect_to_follow(
      {.kind = "adamw", .rate = 0.05, .betas = {0.8, 0.99}, .epsilon = 0.01, .weight_decay = 0.1},
      [&](int step, const Row& g, Row& w) {
        for (size_t i = 0; i < kRowWidth; ++i) {
          m[i] = 0.8 * m[i] + 0.2 * g[i];
          v[i] = 0.99 * v[i] + 0.01 * g[i] * g[i];
          const double mean = m[i] / (1 - std::pow(0.8, step));
          w[i] -= 0.05 * (0.1 * w[i] + mean / (std::sqrt(v[i] / (1 - std::pow(0.99, step))) + 0.01));
        }
      },
      WeightKind::kDense);
}

}  // namespace
}  // namespace lockstep
