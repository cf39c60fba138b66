#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>
#include <limits>
#include <random>

#include "base/block_cache.h"
#include "base/numeric/exact_sum.h"
#include "base/storage/files.h"
#include "base/storage/folder_lock.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/numeric/philox.h"
#include "base/printable.h"
#include "base/text.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

ExactSum sum_of(const std::vector<float>& values) {
  ExactSum sum;
  sum.add(values);
  return sum;
}

// The three philox4x32-10 lines of Random123's kat_vectors.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_THAT(philox(0, 0, 0, 0).word, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(~0ULL, ~0U, ~0U, ~0ULL).word,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox(0x299f31d0a4093822, 0x243f6a88, 0x85a308d3, 0x0370734413198a2e).word,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, SignedUnitsReachMinusOneButNotOne) {
  EXPECT_EQ(signed_unit(0x80000000), -1.0F);
  EXPECT_EQ(signed_unit(0x7fffffff), 1.0F - 0x1p-23F);
}

TEST(ExactSum, OrderAndGroupingChangeNothing) {
  std::seed_seq seed{3};
  std::mt19937 random(seed);
  std::vector<float> values(2000);
  for (float& value : values) value = std::bit_cast<float>(static_cast<std::uint32_t>(random() % 0x7f800000));
  const ExactSum whole = sum_of(values);
  for (int round = 0; round < 20; ++round) {
    std::shuffle(values.begin(), values.end(), random);
    ExactSum total;
    for (std::span<const float> rest = values; !rest.empty();) {
      const std::size_t count = 1 + random() % rest.size();
      ExactSum part;
      part.add(rest.first(count));
      total += part;
      rest = rest.subspan(count);
    }
    ASSERT_EQ(total, whole);
  }
}

TEST(ExactSum, LosesNothingAtEitherEndOfTheRange) {
  using Limits = std::numeric_limits<float>;
  EXPECT_EQ(sum_of({0x1p30F, 1, 0x1p-20F}).value(), 0x1p30 + 1 + 0x1p-20);
  EXPECT_EQ(sum_of({Limits::max(), Limits::max()}).value(), 2.0 * Limits::max());
  EXPECT_EQ(sum_of({Limits::denorm_min(), Limits::min()}).value(), 0x1p-149 + 0x1p-126);
  ExactSum spoilt = sum_of({1});
  spoilt += sum_of({Limits::infinity()});
  EXPECT_TRUE(std::isnan(spoilt.value()));
}

TEST(Hash, IsXxh3WholeOrInPieces) {
  EXPECT_EQ(hash64(""), 0x2d06800538d394c2);
  EXPECT_EQ(hash128("", 0).hex(), "99aa06d3014798d86001c324468d497f");
  const std::string text(1000, 'x');
  Hasher hasher;
  hasher.add(text.substr(0, 333));
  hasher.add(text.substr(333));
  EXPECT_EQ(hasher.digest(), hash128(text.data(), text.size()));
}

TEST(Hash, SumsCarryAndHexComesBack) {
  Hash128 sum{~0ULL, 1};
  sum += Hash128{2, 1};
  EXPECT_EQ(sum, (Hash128{1, 3}));
  EXPECT_EQ(Hash128::from_hex(sum.hex()), sum);
  EXPECT_FALSE(Hash128::from_hex("abc").has_value());
  EXPECT_FALSE(Hash128::from_hex(std::string(31, '0') + "g").has_value());
}

TEST(Error, NamesPlaceCauseAndRemedy) {
  EXPECT_STREQ(bad_input({"job.toml", 14}, "why", "how").what(), "job.toml:14: error: why\n  fix: how");
  EXPECT_STREQ(failure("why").what(), "error: why");
}

TEST(Files, WritesListsReplacesAndRemoves) {
  const testing::Scratch scratch;
  Files& files = real_files();
  files.make_folders(scratch.path("a/b"));
  const auto writer = files.create(scratch.path("a/z"));
  writer->append("one", 3);
  writer->append("two", 3);
  writer->sync();
  const Bytes before = files.map(scratch.path("a/z"));
  files.replace(scratch.path("a/z"), "");
  EXPECT_EQ(before.text(), "onetwo");
  EXPECT_TRUE(files.map(scratch.path("a/z")).empty());
  files.rename(scratch.path("a"), scratch.path("c"));
  EXPECT_THAT(files.list(scratch.path("c")), ElementsAre("b", "z"));
  files.remove(scratch.path("c"));
  files.remove(scratch.path("c"));
  EXPECT_FALSE(files.exists(scratch.path("c")));
  EXPECT_TRUE(files.list(scratch.path("c")).empty());
}

TEST(Files, FailuresNameThePath) {
  const testing::Scratch scratch;
  const std::string missing = scratch.path("no/file");
  EXPECT_THAT(error_of([&] { real_files().map(missing); }), HasSubstr(missing + ": error: cannot open it"));
  EXPECT_THAT(error_of([&] { real_files().create(missing); }), HasSubstr(missing));
  ASSERT_EQ(mkfifo(scratch.path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { real_files().map(scratch.path("pipe")); }), HasSubstr("not a regular file"));
}

TEST(Replacement, IsNeverMoreReadableThanTheOldFileAndLeavesNoDraft) {
  const testing::Scratch scratch;
  Files& files = real_files();
  const std::string path = scratch.write("file", "old");
  ASSERT_EQ(chmod(path.c_str(), 0400), 0);
  for (const bool committed : {false, true}) {
    {
      Replacement replacement(files, path);
      replacement.create()->append("new", 3);
      EXPECT_EQ(files.access_of(replacement.draft()).value_or(FileAccess{}).mode, 0400);
      if (committed) replacement.commit();
    }
    EXPECT_EQ(scratch.read("file"), committed ? "new" : "old");
    EXPECT_EQ(files.access_of(path).value_or(FileAccess{}).mode, 0400);
    EXPECT_THAT(files.list(scratch.path()), ElementsAre("file"));
  }
}

TEST(FolderLock, KeepsOthersOutAndKnowsWhenItsFolderHasGone) {
  const testing::Scratch scratch;
  const std::string folder = scratch.path("a/b");
  const FolderLock::Options options{{}, "it is in use", "--out"};
  std::optional<FolderLock> first(std::in_place, folder, options);
  EXPECT_THAT(error_of([&] { const FolderLock refused(folder, options); }), HasSubstr("it is in use"));
  real_files().rename(folder, scratch.path("moved"));
  {
    const FolderLock second(folder, options);
    EXPECT_FALSE(first->is_held());
    first.reset();
    EXPECT_TRUE(second.is_held());
  }
  EXPECT_TRUE(real_files().list(folder).empty());
}

TEST(Json, IsRefusedIfNestedTooDeeplyOutsideItsStrings) {
  const std::string deep = std::string(40, '[') + std::string(40, ']');
  EXPECT_THAT(error_of([&] { parse_json(R"(["\\", )" + deep + "]", {"file"}); }),
              HasSubstr("nested too deeply"));
  EXPECT_EQ(parse_json(R"(["\")" + deep + R"("])", {"file"}).at(0), '"' + deep);
}

TEST(Text, IsMadePrintable) {
  EXPECT_EQ(printable("a\x1b[2J\r\xc2\x9b \x9b \xe2\x1b \xc3\xa9\xe2\x82\xac\t\n"),
            "a\\u001b[2J\\u000d\\u009b \\x9b \\xe2\\u001b \xc3\xa9\xe2\x82\xac\t\n");
}

TEST(Text, TrimsCountsAndQuotes) {
  EXPECT_EQ(trim(" \ta b\r\n"), "a b");
  EXPECT_EQ(trim(" "), "");
  EXPECT_EQ(lower("ÄbC"), "Äbc");
  EXPECT_EQ(with_commas(999), "999");
  EXPECT_EQ(counted(1, "row"), "1 row");
  EXPECT_EQ(counted(1234567, "row"), "1,234,567 rows");
  EXPECT_EQ(quoted_text("a\n\xff"), R"("a\n\xff")");
  EXPECT_EQ(quoted_text(std::string(500, 'x')), '"' + std::string(80, 'x') + "\"...");
}

TEST(Text, SuggestsANearNameOrListsThem) {
  const std::vector<std::string> known{"batch", "lanes"};
  EXPECT_EQ(suggest("Bacth", known), R"(did you mean "batch"?)");
  EXPECT_EQ(suggest("optimizer", known), R"(use one of "batch", "lanes")");
  EXPECT_EQ(suggest("batch", {}), "remove it");
}

TEST(Bytes, SlicesShareMemoryAndStayInBounds) {
  const auto array = Array<float>::filled(10, 1);
  EXPECT_EQ(std::bit_cast<std::uintptr_t>(array.data()) % 64, 0);
  EXPECT_EQ(array.slice(4, 6).data(), &array[4]);
  EXPECT_THROW(array.slice(4, 7), Error);
  EXPECT_THROW(array.bytes().slice(1, SIZE_MAX), Error);
}

class BlockCacheTest : public ::testing::Test {
 protected:
  static constexpr std::size_t kMemory = 4096;

  std::size_t held = 0;
  std::shared_ptr<BlockCache> cache =
      std::make_shared<BlockCache>(BlockCache::Source{.allocate = [this](std::size_t size) -> void* {
                                                        if (held + size > kMemory) return nullptr;
                                                        held += size;
                                                        return std::malloc(size);
                                                      },
                                                      .release =
                                                          [this](void* block, std::size_t size) {
                                                            held -= size;
                                                            std::free(block);
                                                          },
                                                      .max_idle_bytes = kMemory / 2});
};

TEST_F(BlockCacheTest, NearSizesShareABlockAndLargeOnesAreNotKept) {
  const void* first = cache->take(1000).get();
  EXPECT_EQ(cache->take(1020).get(), first);
  cache->take(2048);
  EXPECT_EQ(held, 1024);
}

TEST_F(BlockCacheTest, IdleBlocksAreGivenUpBeforeMemoryRunsOut) {
  cache->take(1024);
  const auto all = cache->take(kMemory);
  EXPECT_THROW(cache->take(1), std::bad_alloc);
  EXPECT_THROW(cache->take(SIZE_MAX), std::bad_alloc);
}

TEST_F(BlockCacheTest, ABlockMayOutliveItsCache) {
  auto block = cache->take(64);
  cache.reset();
  EXPECT_EQ(held, 64);
  block.reset();
  EXPECT_EQ(held, 0);
}

}  // namespace
}  // namespace lockstep
