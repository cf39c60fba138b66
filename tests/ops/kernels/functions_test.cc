#include "ops/kernels/functions.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <functional>
#include <numbers>

// Every device shares these functions with the reference, so they are held to the C library's in doubles.
namespace lockstep::kernel {
namespace {

// The largest error in units in the last place, over floats of every size up to `most`, and of both signs.
double worst_error(float (*ours)(float), const std::function<double(double)>& exact, float most = INFINITY) {
  double worst = 0;
  const auto measure = [&](float x) {
    if (std::abs(x) > most) return;
    const auto nearest = static_cast<float>(exact(x));
    if (std::isfinite(nearest)) {
      const double error =
          std::abs(ours(x) - exact(x)) / (std::nextafter(std::abs(nearest), INFINITY) - std::abs(nearest));
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    } else if (ours(x) != nearest && !(std::isnan(ours(x)) && std::isnan(nearest))) {
      worst = INFINITY;
    }
  };
  for (std::uint64_t bits = 0; bits >> 32U == 0; bits += 8191)
    measure(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  for (const float x : {-0.0F, 1.0F, INFINITY, -INFINITY}) measure(x);
  return worst;
}

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST(Functions, AreWithinAFewUnitsInTheLastPlace) {
  EXPECT_LE(worst_error([](float x) { return exponential(x); }, [](double x) { return std::exp(x); }), 1.5);
  EXPECT_LE(worst_error([](float x) { return decay(-std::abs(x)); },
                        [](double x) { return std::exp(-std::abs(x)); }, 69),
            1.5);
  EXPECT_LE(worst_error([](float x) { return logarithm(x); }, [](double x) { return std::log(x); }), 1.5);
  EXPECT_LE(worst_error([](float x) { return hyperbolic_tangent(x); }, [](double x) { return std::tanh(x); }),
            2);
  EXPECT_LE(worst_error([](float x) { return sigmoid(x); }, exact_sigmoid), 3);
  EXPECT_LE(worst_error([](float x) { return logistic_loss(x, 0).value; },
                        [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }),
            3);
}

TEST(Functions, GeluAndItsSlopeFollowTheirFormula) {
  const auto exact = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
  };
  for (int step = -1200; step <= 1200; ++step) {
    const float x = static_cast<float>(step) / 100;
    EXPECT_NEAR(gelu(x).value, exact(x), 2e-7 * (1 + std::abs(x))) << x;
    EXPECT_NEAR(gelu(x).slope, (exact(x + 1e-5) - exact(x - 1e-5)) / 2e-5, 4e-7) << x;
  }
  EXPECT_EQ(gelu(1e30F).slope, 1);
  EXPECT_EQ(gelu(-1e30F).slope, 0);
}

TEST(Functions, ExactGeluAndItsSlopeFollowTheErrorFunction) {
  const auto exact = [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; };
  for (int step = -1200; step <= 1200; ++step) {
    const float x = static_cast<float>(step) / 100;
    EXPECT_NEAR(exact_gelu(x).value, exact(x), 3e-7 * (1 + std::abs(x))) << x;
    EXPECT_NEAR(exact_gelu(x).slope, (exact(x + 1e-5) - exact(x - 1e-5)) / 2e-5, 6e-7) << x;
  }
  EXPECT_EQ(exact_gelu(1e30F).slope, 1);
  EXPECT_EQ(exact_gelu(-1e30F).slope, 0);
}

}  // namespace
}  // namespace lockstep::kernel
