#include "store/model_file/stored_table.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <ranges>

namespace lockstep::model_file {
namespace {

using PlainTable = std::map<std::uint64_t, float>;

// Its rows lie behind its ids, in one block.
StoredTable stored_table_of(const PlainTable& rows) {
  const auto block = Array<std::uint64_t>::allocate(2 * rows.size());
  auto* const values = reinterpret_cast<float*>(block.data() + rows.size());
  std::ranges::copy(rows | std::views::keys, block.begin());
  std::ranges::copy(rows | std::views::values, values);
  // Paging out memory that no file backs would wipe it.
  static class : public storage::Files {
    std::unique_ptr<storage::FileWriter> create(const std::string& /*path*/) override { return nullptr; }
    Bytes map(const std::string& /*path*/) override { return {}; }
    bool exists(const std::string& /*path*/) override { return false; }
    std::vector<std::string> list(const std::string& /*folder*/) override { return {}; }
    void make_folders(const std::string& /*path*/) override {}
    void rename(const std::string& /*from*/, const std::string& /*to*/) override {}
    void remove(const std::string& /*path*/) override {}
  } no_files;
  return {
      no_files,
      1,
      {{block.slice(0, rows.size()), {RowType::kF32, reinterpret_cast<std::byte*>(values), sizeof(float)}}}};
}

void expect_same_rows(const StoredTable& table, const PlainTable& plain,
                      std::span<const std::uint64_t> asked) {
  std::vector<std::pair<const std::uint64_t, float>> listed;
  table.each_piece([&](std::span<const std::uint64_t> ids, std::span<float> rows) {
    for (std::size_t at = 0; at < ids.size(); ++at) listed.emplace_back(ids[at], rows[at]);
  });
  ASSERT_TRUE(std::ranges::equal(listed, plain));
  std::vector<float> found(asked.size(), -1);
  table.read(asked, found.data());
  for (std::size_t at = 0; at < asked.size(); ++at) {
    ASSERT_EQ(table.contains(asked[at]), plain.contains(asked[at]));
    ASSERT_EQ(found[at], plain.contains(asked[at]) ? plain.at(asked[at]) : 0);
  }
}

TEST(StoredTable, AnyChainOfChangesReadsAsAPlainMapDoes) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    // Hashes, small numbers, and the two ends.
    std::vector<std::uint64_t> ids{0, seed % 2 == 0 ? UINT64_MAX : 1};
    while (ids.size() < 300) ids.push_back(random() >> (seed % 3 * 28));
    const auto some_rows = [&](std::size_t most) {
      PlainTable rows;
      for (std::size_t left = random() % most; left > 0; --left)
        rows[ids[random() % ids.size()]] = static_cast<float>(random() % 1000 + 1);
      return rows;
    };
    const PlainTable first = some_rows(300);
    const StoredTable base = stored_table_of(first);
    PlainTable plain = first;
    StoredTable table = base;
    for (int round = 0; round < 30; ++round) {
      const PlainTable changed = some_rows(round % 7 == 0 ? 200 : 4);
      std::vector<std::uint64_t> removed;
      for (const auto& [id, value] : some_rows(6)) plain.erase(removed.emplace_back(id));
      for (const auto& [id, value] : changed) plain[id] = value;
      table = table.with(stored_table_of(changed), removed);
      expect_same_rows(table, plain, ids);
    }
    expect_same_rows(base, first, ids);
  }
}

TEST(RowPacker, RoundsWithinHalfAStepAndOnlyOnce) {
  constexpr std::size_t kWidth = 5;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (int exponent = -140; exponent <= 15; ++exponent) {
    std::vector<float> exact(20 * kWidth);
    for (float& value : exact)
      value = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random), exponent);
    for (const auto& [type, step] : {std::pair(RowType::kF16, 0x1p-11F), {RowType::kInt8, 1.001F / 127}}) {
      std::vector<float> once = exact;
      RowPacker(type, kWidth).round(once);
      for (std::size_t at = 0; at < exact.size(); ++at)
        ASSERT_NEAR(once[at], exact[at], std::max(std::ldexp(step / 2, exponent), 0x1p-25F));
      std::vector<float> twice = once;
      RowPacker(type, kWidth).round(twice);
      ASSERT_EQ(twice, once);
    }
  }
  EXPECT_THROW(RowPacker(RowType::kF16, 1).pack(std::array{70'000.F}), Error);
  EXPECT_THROW(RowPacker(RowType::kInt8, 2).pack(std::array{1.F, NAN}), Error);
}

}  // namespace
}  // namespace lockstep::model_file
