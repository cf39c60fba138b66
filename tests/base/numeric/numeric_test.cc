#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>
#include <limits>
#include <random>

#include "base/numeric/elementary.h"
#include "base/numeric/exact_sum.h"
#include "base/numeric/philox.h"
#include "base/scatter.h"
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

TEST(Elementary, FollowsTheCLibraryWithBitsOfItsOwn) {
  const auto units_apart = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b))
               ? 0
               : std::abs(std::bit_cast<std::int64_t>(a) - std::bit_cast<std::int64_t>(b));
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> inputs{0,     1,    -1,   5e-324,  1e-17,     709.7,
                             709.8, -745, -746, 1.7e308, kInfinity, -kInfinity};
  for (std::uint64_t i = 0; i < 100000; ++i)
    inputs.push_back(std::ldexp(static_cast<double>(static_cast<std::int64_t>(scatter(i))),
                                static_cast<int>(i % 24) - 76));
  std::uint64_t digest = 0;
  std::size_t other_logarithms = 0;
  for (const double x : inputs) {
    ASSERT_LE(units_apart(numeric::exp(x), std::exp(x)), 1) << x;
    ASSERT_LE(units_apart(numeric::log(x), std::log(x)), 1) << x;
    ASSERT_LE(units_apart(numeric::log1p(x), std::log1p(x)), 2) << x;
    other_logarithms += units_apart(numeric::log(x), std::log(x));
    for (const double y : {numeric::exp(x), numeric::log(std::abs(x)), numeric::log1p(std::abs(x))})
      digest = scatter(digest ^ std::bit_cast<std::uint64_t>(y));
  }
  EXPECT_LT(other_logarithms, 100);
  EXPECT_EQ(digest, 846836407127827247U);
  EXPECT_TRUE(std::isnan(numeric::exp(NAN)) && std::isnan(numeric::log(NAN)) &&
              std::isnan(numeric::log1p(NAN)));
}

TEST(Elementary, SinesAndCosinesFollowTheCLibrary) {
  for (int step = -3000; step <= 3000; ++step) {
    const double angle = step * std::abs(step) * 0.0137;
    const double tolerance = 2e-15 * std::max(std::abs(angle), 1.0);
    ASSERT_NEAR(numeric::cos(angle), std::cos(angle), tolerance) << angle;
    ASSERT_NEAR(numeric::sin(angle), std::sin(angle), tolerance) << angle;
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
