#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>
#include <limits>
#include <random>

#include "base/numeric/exact_sum.h"
#include "base/numeric/philox.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;

numeric::ExactSum sum_of(const std::vector<float>& values) {
  numeric::ExactSum sum;
  sum.add(values);
  return sum;
}

// The three philox4x32-10 lines of Random123's kat_vectors.
TEST(Philox, GivesThePublishedAnswers) {
  EXPECT_THAT(numeric::philox(0, 0, 0, 0).word, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(numeric::philox(~0ULL, ~0U, ~0U, ~0ULL).word,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(numeric::philox(0x299f31d0a4093822, 0x243f6a88, 0x85a308d3, 0x0370734413198a2e).word,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, SignedUnitsReachMinusOneButNotOne) {
  EXPECT_EQ(numeric::signed_unit(0x80000000), -1.0F);
  EXPECT_EQ(numeric::signed_unit(0x7fffffff), 1.0F - 0x1p-23F);
}

TEST(ExactSum, OrderAndGroupingChangeNothing) {
  std::seed_seq seed{3};
  std::mt19937 random(seed);
  std::vector<float> values(2000);
  for (float& value : values) value = std::bit_cast<float>(static_cast<std::uint32_t>(random() % 0x7f800000));
  const numeric::ExactSum whole = sum_of(values);
  for (int round = 0; round < 20; ++round) {
    std::shuffle(values.begin(), values.end(), random);
    numeric::ExactSum total;
    for (std::span<const float> rest = values; !rest.empty();) {
      const std::size_t count = 1 + random() % rest.size();
      numeric::ExactSum part;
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
  numeric::ExactSum spoilt = sum_of({1});
  spoilt += sum_of({Limits::infinity()});
  EXPECT_TRUE(std::isnan(spoilt.value()));
}

}  // namespace
}  // namespace lockstep
