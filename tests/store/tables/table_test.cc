#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "store/tables/id_groups.h"
#include "store/tables/table.h"
#include "tests/store/arrays.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using std::size_t;

constexpr std::uint64_t kTopBit = std::uint64_t{1} << 63;

// Distinct: the extremes, then ids that differ only in their low bits, or only in their high ones.
Ids awkward_ids(size_t count) {
  Ids ids{0, kTopBit, UINT64_MAX};
  for (std::uint64_t i = 1; ids.size() < count; ++i) ids.push_back(i % 2 == 0 ? i << 40U : i);
  return ids;
}

void expect_plain_grouping(const Ids& ids, const std::vector<tables::LaneRun>& runs,
                           const tables::Placement& placement) {
  std::map<std::uint64_t, std::vector<std::uint32_t>> positions;
  std::vector<Ids> by_owner(placement.owners());
  for (std::uint32_t i = 0; i < ids.size(); ++i) {
    if (!positions.contains(ids[i])) by_owner[placement.owner_of(ids[i])].push_back(ids[i]);
    positions[ids[i]].push_back(i);
  }
  const tables::IdGroups groups = tables::group_ids(ids, runs, placement, *cpu_kernels());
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
              std::ranges::upper_bound(runs, size_t{groups.order[i]}, {}, &tables::LaneRun::end)->lane);
  }
}

TEST(IdGroups, MatchAPlainGrouping) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Ids pool = awkward_ids(1 + random() % 2000);
    Ids ids;
    std::vector<tables::LaneRun> runs;
    for (std::uint16_t lane = 1; lane < 12; lane += 3) {
      for (size_t count = random() % (seed + 1); count > 0; --count)
        ids.push_back(pool[random() % pool.size()]);
      runs.push_back({ids.size(), lane});
    }
    expect_plain_grouping(ids, runs, tables::Placement(1 + seed % 5, 0));
  }
}

TEST(Placement, CoversEveryBlockOnceAndSpreadsCountingIds) {
  for (const size_t owners : {1, 3, 7, 16}) {
    const tables::Placement placement(owners, 5 * kDenseBlock);
    std::vector<double> counts(owners);
    for (std::uint64_t id = 0; id < 2000 * owners; ++id) ++counts.at(placement.owner_of(id));
    size_t covered = 0;
    for (size_t owner = 0; owner < owners; ++owner) {
      for (const tables::DenseRange run : placement.runs(owner))
        EXPECT_EQ(run.first, std::exchange(covered, run.end()));
      EXPECT_NEAR(counts[owner], 2000, 200);
    }
    EXPECT_EQ(covered, 5 * kDenseBlock);
  }
}

TEST(Placement, CutsStripsWhereTheCopyChangesOrOneIsFull) {
  std::vector<std::uint16_t> copies(tables::kSlots, 1);
  std::fill_n(copies.begin(), tables::kSlots / 8, tables::Placement::kNobody);
  constexpr size_t kHalf = tables::Placement::kStripFloats / 2;
  const tables::Placement placement(2, std::vector<std::uint16_t>(tables::kSlots, 0), copies, 8 * kHalf);
  std::vector<size_t> sizes;
  for (const tables::Placement::Strip& strip : placement.strips(0)) {
    EXPECT_EQ(strip.copy, sizes.empty() ? tables::Placement::kNobody : 1);
    sizes.push_back(strip.range.size / kHalf);
  }
  EXPECT_EQ(sizes, (std::vector<size_t>{1, 2, 2, 2, 1}));
  EXPECT_TRUE(placement.strips(1).empty());
  EXPECT_EQ(placement.held_by(1).count(), tables::kSlots - tables::kSlots / 8);
  EXPECT_THROW(tables::Placement(1, std::vector<std::uint16_t>(tables::kSlots, 0), copies, 0), Error);
}

TEST(RowIndex, NumbersAnyIdsInOrderAsItGrows) {
  Ids ids = awkward_ids(50'000);
  tables::RowIndex index;
  std::vector<std::uint32_t> rows(ids.size());
  for (const size_t size : {0, 1, 3, 2000, 50'000}) {
    index.add(std::span(ids).subspan(index.size(), size - index.size()));
    index.find(ids, rows.data());
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(rows[i], i < size ? i : tables::RowIndex::kAbsent);
  }
  Ids listed;
  for (size_t slot = 0; slot < tables::kSlots; ++slot)
    index.visit(slot, [&](std::uint64_t id, std::uint32_t /*row*/) { listed.push_back(id); });
  std::ranges::sort(listed);
  std::ranges::sort(ids);
  EXPECT_EQ(listed, ids);
  EXPECT_NE(testing::error_of([&] { index.add(Ids{kTopBit}); }).find("one id twice"), std::string::npos);
}

TEST(EmbeddingTable, AReadAddsNothingAndGivesTheRowThatAnUpdateStartsFrom) {
  constexpr size_t kWidth = 100;  // So that the rows fill several chunks.
  const Array<std::uint64_t> ids = array_of(awkward_ids(10'000));
  tables::EmbeddingTable table(cpu_kernels(), kWidth, kWidth, {7, 0.5F});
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

}  // namespace
}  // namespace lockstep
