#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "store/optimizers/optimizer.h"
#include "store/tables/table.h"
#include "tests/store/arrays.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using std::size_t;

TEST(Optimizer, SchedulesFollowTheirFormulas) {
  const auto rate = [](optimizers::Schedule schedule, std::uint64_t warmup, int step) {
    return optimizers::Optimizer({.rate = 2, .warmup = warmup, .schedule = schedule, .final_rate = 0.5},
                                 optimizers::WeightKind::kDense, 110)
        .rate_at(step);
  };
  for (int step = 0; step < 110; ++step) {
    const double rising = 2 * (step + 1) / 10.0;
    const double done = (step - 10) / 100.0;
    EXPECT_DOUBLE_EQ(rate(optimizers::Schedule::kConstant, 0, step), 2);
    EXPECT_DOUBLE_EQ(rate(optimizers::Schedule::kConstant, 10, step), std::min(rising, 2.0));
    EXPECT_NEAR(rate(optimizers::Schedule::kLinear, 10, step), step < 10 ? rising : 2 - 1.5 * done, 1e-14);
    EXPECT_NEAR(rate(optimizers::Schedule::kCosine, 10, step),
                step < 10 ? rising : 0.5 + 0.75 * (1 + std::cos(std::numbers::pi * done)), 1e-14);
    EXPECT_DOUBLE_EQ(rate(optimizers::Schedule::kCosine, 500, step), 2 * (step + 1) / 500.0);
  }
}

constexpr size_t kRowWidth = 19;

using Row = std::array<double, kRowWidth>;

// Takes the step's number from 1, its gradient, and the weights to change.
using PlainRule = std::function<void(int, const Row&, Row&)>;

// Steps one row with gradients that are clipped by half, and returns how it ends.
Floats expect_to_follow(const optimizers::OptimizerSettings& settings, const PlainRule& plain,
                        optimizers::WeightKind kind = optimizers::WeightKind::kTable) {
  const optimizers::Optimizer optimizer(settings, kind, 50);
  tables::EmbeddingTable table(cpu_kernels(), kRowWidth, optimizer.state_floats(kRowWidth), {3, 0.5F});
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
    table.update(id, raw, optimizer.at_rate(optimizer.rate_at(step), step, 0.5F));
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

TEST(Optimizer, EveryKindFindsAMinimumWithItsDefaults) {
  for (const std::string_view name : optimizers::optimizer_names()) {
    const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(name);
    optimizers::OptimizerSettings settings{.kind = std::string(name),
                                           .rate = 0.1,
                                           .epsilon = kind.epsilon,
                                           .schedule = optimizers::Schedule::kLinear};
    if (kind.betas) settings.betas = *kind.betas;
    constexpr int kSteps = 500;
    const optimizers::Optimizer optimizer(settings, optimizers::WeightKind::kTable, kSteps);
    tables::EmbeddingTable table(cpu_kernels(), kRowWidth, optimizer.state_floats(kRowWidth), {3, 0.2F});
    const Array<std::uint64_t> id = array_of({1});
    for (int step = 0; step < kSteps; ++step) {
      const Array<float> gradient = table.read(id);
      for (float& each : gradient) each -= 0.5F;
      table.update(id, gradient, optimizer.at_rate(optimizer.rate_at(step), step, 1));
    }
    for (const float weight : table.read(id)) EXPECT_NEAR(weight, 0.5, 0.01) << name;
  }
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
      optimizers::WeightKind::kDense);
}

}  // namespace
}  // namespace lockstep
