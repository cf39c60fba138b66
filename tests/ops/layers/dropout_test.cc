// Masks as a job's dropout layers draw them.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ops/fused/ops.h"
#include "ops/layers/build_model.h"

namespace lockstep {
namespace {

constexpr std::size_t kElements = 1 << 16;
constexpr double kRate = 0.25;
// Five standard errors of a mean of that many terms of deviation 1.
constexpr double kChance = 5.0 / 256;

struct Draw {
  std::uint64_t seed = 0;
  std::string site = "a";
  std::uint64_t step = 0;
  std::size_t place = 0;
};

// Shifted and scaled so that a fair mask has mean 0 and deviation 1.
std::vector<double> mask_of(const Draw& draw) {
  const ModelGraph graph =
      build_model({{draw.site, "dropout", {}, {{"rate", kRate}}}, {"score", "linear", {}, {{"width", 1}}}},
                  {kElements}, {kernel::Objective::kSquared, {0}}, draw.seed);
  std::vector<float> values(kElements, 1);
  const Matrix row = packed_matrix(values.data(), 1, kElements);
  const std::shared_ptr<Kernels> kernels = cpu_kernels();
  const Feed feed{.step = draw.step, .first_place = draw.place};
  graph.graph->nodes().at(1).op->run({*kernels, {.feed = &feed, .training = true}, {&row, 1}, {&row, 1}});
  std::vector<double> mask(kElements);
  for (std::size_t i = 0; i < kElements; ++i)
    mask[i] = ((values[i] == 0 ? 1 : 0) - kRate) / std::sqrt(kRate * (1 - kRate));
  return mask;
}

double correlation(const std::vector<double>& a, const std::vector<double>& b, std::size_t shift) {
  double total = 0;
  for (std::size_t i = 0; i < kElements; ++i) total += a[i] * b[(i + shift) % kElements];
  return total / kElements;
}

TEST(Dropout, SeedsSitesStepsSamplesAndElementsAreIndependent) {
  const std::vector<Draw> draws{{},
                                {.seed = 1},
                                {.site = "b"},
                                {.step = 1},
                                {.step = std::uint64_t{1} << 32},
                                {.place = 1},
                                {.place = 4096},
                                {.step = 1, .place = 1},
                                {.seed = 1, .step = 1}};
  std::vector<std::vector<double>> masks;
  for (const Draw& draw : draws) {
    const std::vector<double>& mask = masks.emplace_back(mask_of(draw));
    EXPECT_NEAR(std::reduce(mask.begin(), mask.end()) / kElements, 0, kChance);
    for (const std::vector<double>& other : masks) {
      // Within a word, within a call, and from one call to the next.
      for (const std::size_t shift : {0, 1, 2, 8, 128}) {
        const bool same = &other == &mask && shift == 0;
        EXPECT_NEAR(correlation(mask, other, shift), same ? 1 : 0, same ? 2 * kChance : kChance)
            << "draw " << masks.size() - 1 << " and " << &other - masks.data() << ", shifted by " << shift;
      }
    }
  }
  EXPECT_EQ(mask_of({}), masks[0]);
}

}  // namespace
}  // namespace lockstep
