// The library as a user's program sees it.
#include <lockstep/segment.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using ::testing::ThrowsMessage;
using Floats = std::vector<float>;
using Ids = std::vector<std::int32_t>;
using Longs = std::vector<std::int64_t>;
using Reduce = void (*)(InputRows, const Segments&, OutputRows);

Floats reduced(Reduce reduce, const Floats& values, const Segments& segments, std::size_t width = 1) {
  Floats result(segments.count() * width, 99);
  reduce({values.data(), segments.rows(), width}, segments, {result.data(), segments.count(), width});
  return result;
}

TEST(Segment, UnsortedIdsAndAnEmptySegment) {
  const Floats values{3.12F, 4.98F, 5.0F, -1.3F, -0.45F, 2.08F, -1.2F};
  const Segments segments = Segments::from_ids(Ids{1, 0, 0, 1, 2, 2, 4}, 5);
  EXPECT_THAT(reduced(segment_sum, values, segments),
              Pointwise(FloatEq(), Floats{9.98F, 1.82F, 1.63F, 0, -1.2F}));
  EXPECT_THAT(reduced(segment_mean, values, segments),
              Pointwise(FloatEq(), Floats{4.99F, 0.91F, 0.815F, 0, -1.2F}));
  EXPECT_EQ(reduced(segment_max, values, segments), (Floats{5.0F, 3.12F, 2.08F, 0, -1.2F}));
  EXPECT_EQ(reduced(segment_max, {}, Segments::from_ids(Ids{}, 2)), (Floats{0, 0}));
  EXPECT_EQ(reduced(segment_sum, {}, Segments::from_offsets(Longs{0})), Floats{});
}

TEST(Segment, GradientsMatchFiniteDifferences) {
  const Segments segments = Segments::from_ids(Longs{2, 0, 2, 2, 0}, 3);
  const Floats values{1, -4, 2, 7, 5, 3, -1, 6, 0, 8};
  const Floats weights{3, -6, 100, 100, 9, 12};
  for (const Reduce reduce : {segment_sum, segment_mean, segment_max}) {
    const Floats result = reduced(reduce, values, segments, 2);
    Floats gradient(values.size());
    if (reduce == segment_max) {
      segment_max_gradient({values.data(), 5, 2}, {result.data(), 3, 2}, {weights.data(), 3, 2}, segments,
                           {gradient.data(), 5, 2});
    } else {
      (reduce == segment_sum ? segment_sum_gradient : segment_mean_gradient)({weights.data(), 3, 2}, segments,
                                                                             {gradient.data(), 5, 2});
    }
    const auto loss = [&](const Floats& at) {
      return std::inner_product(weights.begin(), weights.end(), reduced(reduce, at, segments, 2).begin(),
                                0.0);
    };
    for (std::size_t at = 0; at < values.size(); ++at) {
      Floats moved = values;
      moved[at] += 0.25F;
      EXPECT_NEAR(gradient[at], (loss(moved) - loss(values)) / 0.25, 1e-4) << at;
    }
  }
}

TEST(Segment, TiesShareAMaximumsGradient) {
  const Floats values{2, 1, 2, 5, NAN};
  const Segments segments = Segments::from_offsets(Longs{0, 3, 5});
  const Floats result = reduced(segment_max, values, segments);
  const Floats given{6, 7};
  Floats gradient(5);
  segment_max_gradient({values.data(), 5}, {result.data(), 2}, {given.data(), 2}, segments,
                       {gradient.data(), 5});
  EXPECT_TRUE(std::isnan(result[1]));
  EXPECT_THAT(gradient, ElementsAre(3, 0, 3, 0, 7));
}

// In their own types, sums of ones would stop at 2,048 and 256.
TEST(Segment, HalvesAreSummedInFp32) {
  const Segments all = Segments::from_offsets(Longs{0, 40'000});
  const std::vector<Float16> halves(40'000, Float16{0x3C00});
  const std::vector<BFloat16> brains(40'000, BFloat16{0x3F80});
  Float16 half{};
  BFloat16 brain{};
  float whole = 0;
  segment_sum({halves.data(), 40'000}, all, {&half, 1});
  segment_sum({brains.data(), 40'000}, all, {&brain, 1});
  segment_sum({brains.data(), 40'000}, all, {&whole, 1});
  EXPECT_EQ(half, Float16{0x78E2});
  EXPECT_EQ(brain, BFloat16{0x471C});
  EXPECT_EQ(whole, 40'000);
}

TEST(Segment, IdsInAnyOrderAndOffsetsGiveTheSameBits) {
  constexpr std::size_t kRows = 200'000;
  constexpr std::size_t kCount = 3000;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  Ids ids(kRows);
  Floats values(kRows);
  for (std::size_t row = 0; row < kRows; ++row) {
    ids[row] = static_cast<std::int32_t>(random() % 3 == 0 ? 700 : 5 + random() % 1400 * 2);
    values[row] = static_cast<float>(random() % 1000) / 999;
  }
  std::vector<Floats> by_segment(kCount);
  for (std::size_t row = 0; row < kRows; ++row) by_segment[ids[row]].push_back(values[row]);
  const Floats sums = reduced(segment_sum, values, Segments::from_ids(ids, kCount));
  Longs offsets{0};
  values.clear();
  for (const Floats& segment : by_segment) {
    const double exact = std::accumulate(segment.begin(), segment.end(), 0.0);
    EXPECT_NEAR(sums[offsets.size() - 1], exact, 4e-7 * exact);
    values.insert(values.end(), segment.begin(), segment.end());
    offsets.push_back(static_cast<std::int64_t>(values.size()));
  }
  std::ranges::sort(ids);
  EXPECT_EQ(reduced(segment_sum, values, Segments::from_ids(ids, kCount)), sums);
  EXPECT_EQ(reduced(segment_sum, values, Segments::from_ids(Longs(ids.begin(), ids.end()), kCount)), sums);
  EXPECT_EQ(reduced(segment_sum, values, Segments::from_offsets(offsets)), sums);
}

TEST(Segment, OneStrayAmongSortedIdsIsFoundWhereverItLies) {
  const Floats ones(140'000, 1);
  for (const std::size_t row : {0, 1, 16, 2048, 2049, 65'536, 65'537, 139'998, 139'999}) {
    Ids ids(ones.size(), 1);
    for (const std::int32_t stray : {-1, 3, INT32_MAX, INT32_MIN}) {
      ids[row] = stray;
      EXPECT_THAT([&] { Segments::from_ids(ids, 3); },
                  ThrowsMessage<std::invalid_argument>(
                      HasSubstr("row " + std::to_string(row) + " has the id " + std::to_string(stray))));
    }
    ids[row] = 0;
    EXPECT_THAT(reduced(segment_sum, ones, Segments::from_ids(ids, 3)), ElementsAre(1, 139'999, 0));
  }
}

TEST(Segment, MistakesAreNamed) {
  const auto refused = [](const char* words) {
    return ThrowsMessage<std::invalid_argument>(HasSubstr(words));
  };
  const Segments two = Segments::from_offsets(Longs{0, 1, 3});
  Floats floats(8);
  std::vector<Float16> halves(3);
  EXPECT_THAT([] { Segments::from_ids(Longs{std::int64_t{1} << 32}, 1); }, refused("the id 4294967296"));
  EXPECT_THAT([] { Segments::from_ids(Ids{0}, 0); }, refused("there are 0 segments"));
  EXPECT_THAT([] { Segments::from_offsets(Longs{1, 2}); }, refused("start with 0"));
  EXPECT_THAT([] { Segments::from_offsets(Longs{0, 2, 1}); }, refused("offset 2 is less"));
  EXPECT_THAT([] { Segments::from_offsets(Longs{0, std::int64_t{1} << 32}); }, refused("the most of either"));
  EXPECT_THAT([&] { segment_sum({floats.data(), 4}, two, {&floats[4], 2}); },
              refused("values is 4 by 1, and should be 3 by 1"));
  EXPECT_THAT([&] { segment_sum({floats.data(), 3}, two, {&floats[2], 2}); }, refused("overlaps"));
  EXPECT_THAT([&] { segment_sum_gradient({floats.data(), 2}, two, {halves.data(), 3}); },
              refused("one type"));
}

// Pages that are only read all share one page of zeros, so this takes address space and no memory.
TEST(Segment, MoreThanTwoBillionElements) {
  constexpr std::size_t kElements = (std::size_t{1} << 31U) + 6400;
  void* memory = mmap(nullptr, 2 * kElements, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "cannot map 4 GiB";
  madvise(memory, 2 * kElements, MADV_HUGEPAGE);
  auto* values = static_cast<BFloat16*>(memory);
  for (const std::size_t at : {std::size_t{0}, std::size_t{1} << 31U, kElements - 64})
    values[at] = BFloat16{0x3F80};
  for (const std::size_t width : {1, 64}) {
    const auto rows = static_cast<std::int64_t>(kElements / width);
    const Segments segments = Segments::from_offsets(Longs{0, rows - 64, rows});
    Floats sums(2 * width);
    segment_sum({values, segments.rows(), width}, segments, {sums.data(), 2, width});
    EXPECT_EQ(sums[0], 2);
    EXPECT_EQ(sums[width], 1);
  }
  munmap(memory, 2 * kElements);
}

}  // namespace
}  // namespace lockstep
