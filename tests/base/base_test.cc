#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <limits>

#include "base/block_cache.h"
#include "base/bytes.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/printable.h"
#include "base/text.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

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
  EXPECT_EQ(measured(0.36649), "0.366");
  EXPECT_EQ(measured(99.97), "100");
  EXPECT_EQ(measured(2729.6), "2,730");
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
