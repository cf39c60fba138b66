#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "store/tables/row_index.h"
#include "tests/store/tables/crowded_ids.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

TEST(RowIndex, ErasesAsAPlainMapDoes) {
  const std::vector<std::uint64_t> ids = crowded_ids();
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::map<std::uint64_t, std::uint32_t> plain;
  tables::RowIndex index;
  std::vector<std::uint32_t> rows(ids.size());
  for (int change = 0; change < 5000; ++change) {
    const std::uint64_t id = ids[random() % ids.size()];
    if (plain.erase(id) == 1) {
      index.erase({&id, 1});
    } else {
      plain[id] = index.add({&id, 1})[0];
    }
    index.find(ids, rows.data());
    for (std::size_t i = 0; i < ids.size(); ++i)
      ASSERT_EQ(rows[i], plain.contains(ids[i]) ? plain[ids[i]] : tables::RowIndex::kAbsent);
  }
  EXPECT_LE(index.numbers(), ids.size());
}

void keep_slots_below(std::size_t end, tables::RowIndex& index,
                      std::map<std::uint64_t, std::uint32_t>& plain) {
  std::map<std::uint32_t, std::uint32_t> moved;
  for (const tables::RowIndex::Move move : index.keep_only(~tables::SlotSet() >> (tables::kSlots - end)))
    moved[move.from] = move.to;
  std::erase_if(plain, [&](const auto& entry) { return tables::slot_of(entry.first) >= end; });
  for (auto& [id, row] : plain) row = moved.contains(row) ? moved[row] : row;
}

// Ids that count from 0, among some that do not, come and go, and so do slots.
TEST(RowIndex, FindsCountingIdsAsAPlainMapDoes) {
  constexpr std::uint64_t kCounted = 3000;
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::vector<std::uint64_t> ids(kCounted);
  std::iota(ids.begin(), ids.end(), 0);
  for (std::uint64_t i = 0; i < 500; ++i) ids.push_back(i % 2 == 0 ? ~i : i << 32U);
  tables::RowIndex index;
  std::map<std::uint64_t, std::uint32_t> plain;
  std::set<std::size_t> direct_sizes;
  for (int turn = 1; turn <= 60; ++turn) {
    std::ranges::shuffle(ids, random);
    std::vector<std::uint64_t> come;
    std::vector<std::uint64_t> go;
    for (const std::uint64_t id : std::span(ids).first(300)) (plain.contains(id) ? go : come).push_back(id);
    go.resize(go.size() / 3);
    index.erase(go);
    for (const std::uint64_t id : go) plain.erase(id);
    const std::vector<std::uint32_t> added = index.add(come);
    for (std::size_t i = 0; i < come.size(); ++i) plain[come[i]] = added[i];
    if (turn % 20 == 0) keep_slots_below(turn == 20 ? 100 : 900, index, plain);
    direct_sizes.insert(index.direct_ids());

    std::vector<std::uint32_t> rows(ids.size());
    index.find(ids, rows.data());
    for (std::size_t i = 0; i < ids.size(); ++i)
      ASSERT_EQ(rows[i], plain.contains(ids[i]) ? plain[ids[i]] : tables::RowIndex::kAbsent) << turn;
  }
  EXPECT_EQ(*direct_sizes.begin(), 0);
  EXPECT_GT(direct_sizes.size(), 3);
  EXPECT_EQ(*direct_sizes.rbegin(), kCounted);
}

TEST(RowIndex, SpendsNoMemoryOnSmallIdsThatLieFarApart) {
  std::vector<std::uint64_t> ids;
  for (std::uint64_t id = 0; id < 100000; id += 5) ids.push_back(id);
  tables::RowIndex index;
  index.add(ids);
  EXPECT_EQ(index.direct_ids(), 0);
}

// If slots grew at the same sizes, some steps would rehash a tenth of this table.
TEST(RowIndex, AStepRehashesInProportionToWhatItAdds) {
  constexpr std::size_t kPerStep = 10'000;
  tables::RowIndex index;
  std::vector<std::uint64_t> ids(kPerStep);
  std::vector<std::size_t> capacities(tables::kSlots);
  for (std::size_t step = 0; step < 150; ++step) {
    std::iota(ids.begin(), ids.end(), step * kPerStep);
    index.add(ids);
    std::size_t rehashed = 0;
    for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
      if (std::exchange(capacities[slot], index.capacity_of(slot)) != index.capacity_of(slot))
        rehashed += index.size_of(slot);
    }
    ASSERT_LT(rehashed, 6 * kPerStep) << step;
  }
}

}  // namespace
}  // namespace lockstep
