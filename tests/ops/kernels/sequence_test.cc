#include <vector>

#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

using std::size_t;

// Two lanes of three places, and a launch over nothing.
std::vector<Batch> batches_of(size_t positions) {
  return {{2, 3 * positions, 6 * positions}, {0, positions, 0}};
}

kernel::Noise noise(const Trial& trial, size_t positions, bool drops) {
  if (!drops) return {};
  return {.key = 77,
          .step = 0x300000009,
          .first_place = static_cast<std::uint32_t>(50 + trial.first_row() / positions),
          .threshold = 20000,
          .keep_scale = 1.5F,
          .rows_per_place = static_cast<std::uint32_t>(positions)};
}

struct RowCase {
  size_t positions = 0;
  size_t dim = 0;
  bool drops = false;
};

constexpr RowCase kRowCases[] = {{1, 1, true}, {1, 13, true}, {5, 7, false}, {7, 24, true}, {50, 136, true}};

TEST_P(KernelTest, DropoutRunsOnThroughTheRowsOfAPlace) {
  check({2, 15, 30}, [](Trial& trial) {
    trial.kernels().run(kernel::Dropout{trial.input(136), trial.output(136), noise(trial, 5, true)});
  });
}

TEST_P(KernelTest, SoftmaxInPlace) {
  for (const size_t width : {1, 7, 64, 107, 512}) {
    check({2, 3, 6}, [&](Trial& trial) {
      const Matrix x = trial.input(width, sprinkled({60, -90}, 50));
      const float* bias = width % 2 == 1 ? trial.parameter(width) : nullptr;
      trial.kernels().run(kernel::Softmax{x, bias, trial.output(1)});
    });
  }
}

TEST_P(KernelTest, EmbedTokensAndBackward) {
  constexpr size_t kCount = 11;
  for (const RowCase& each : kRowCases) {
    const bool plain = each.dim % 2 == 1;
    for (const Batch& batch : batches_of(each.positions)) {
      check(batch, [&](Trial& trial) {
        const float* ids =
            trial.column([](std::uint64_t random) { return static_cast<float>(random % kCount); });
        const kernel::Tokens tokens{{ids, trial.rows() / each.positions, each.positions, each.positions},
                                    kCount,
                                    noise(trial, each.positions, each.drops)};
        trial.kernels().run(kernel::EmbedTokens{tokens, trial.parameter(kCount * each.dim),
                                                plain ? nullptr : trial.parameter(each.positions * each.dim),
                                                trial.output(each.dim)});
        kernel::EmbedTokensBackward backward{
            tokens, trial.lane_rows(), trial.input(each.dim), trial.gradients(kCount * each.dim),
            plain ? kernel::LaneGradients{} : trial.gradients(each.positions * each.dim)};
        trial.kernels().run(backward);
        backward.tied = true;
        if (!plain) trial.kernels().run(backward);
      });
    }
  }
}

TEST_P(KernelTest, OneTokenFillsALongLane) {
  check({2, 600, 1200}, [](Trial& trial) {
    const float* ids = trial.column([](std::uint64_t random) { return random % 400 == 0 ? 0.0F : 2.0F; });
    trial.kernels().run(kernel::EmbedTokensBackward{{{ids, trial.rows() / 6, 6, 6}, 3},
                                                    trial.lane_rows(),
                                                    trial.input(260),
                                                    trial.gradients(size_t{3} * 260)});
  });
}

TEST_P(KernelTest, LayerNormAndBackward) {
  const Values far_from_zero = [](std::uint64_t random) { return 3 + ordinary(random); };
  for (const RowCase& each : kRowCases) {
    for (const Batch& batch : batches_of(each.positions)) {
      check(batch, [&](Trial& trial) {
        const float* weight = trial.parameter(each.dim);
        const Matrix x = trial.input(each.dim, far_from_zero);
        const kernel::Noise drops = noise(trial, each.positions, each.drops);
        trial.kernels().run(
            kernel::LayerNorm{weight, trial.parameter(each.dim), x, trial.output(each.dim), drops});
        trial.kernels().run(kernel::LayerNormBackward{weight, trial.lane_rows(), x, trial.input(each.dim),
                                                      each.dim == 1 ? Matrix{} : trial.output(each.dim),
                                                      trial.gradients(each.dim), trial.gradients(each.dim),
                                                      drops});
      });
    }
  }
}

TEST_P(KernelTest, RmsNormAndBackward) {
  constexpr kernel::NormRule kRule{1e-3F, false};
  for (const size_t dim : {1, 7, 40}) {
    check([&](Trial& trial) {
      const float* weight = trial.parameter(dim);
      const Matrix x = trial.input(dim);
      trial.kernels().run(kernel::LayerNorm{.weight = weight, .x = x, .y = trial.output(dim), .rule = kRule});
      trial.kernels().run(kernel::LayerNormBackward{.weight = weight,
                                                    .lane_rows = trial.lane_rows(),
                                                    .x = x,
                                                    .dy = trial.input(dim),
                                                    .dx = trial.output(dim),
                                                    .dweight = trial.gradients(dim),
                                                    .rule = kRule});
    });
  }
}

TEST_P(KernelTest, RotateRepeatsKeysAndSumsTheirGradients) {
  constexpr size_t kHeads = 6;
  constexpr size_t kPositions = 5;
  for (const auto& [dim, keys] : {std::pair<size_t, size_t>{2, 1}, {14, 2}, {40, 6}, {7, 3}}) {
    for (const Batch& batch : batches_of(kPositions)) {
      check(batch, [&, dim = dim, shared = (kHeads + 2 * keys) * dim](Trial& trial) {
        const Matrix angles = dim % 2 == 0 ? trial.table(kPositions, dim) : Matrix{};
        const size_t repeated = 3 * kHeads * dim;
        trial.kernels().run(
            kernel::Rotate{kHeads, dim, angles, false, trial.input(shared), trial.output(repeated)});
        trial.kernels().run(kernel::Rotate{kHeads, dim, angles, true, trial.input(repeated, scattered),
                                           trial.output(shared)});
      });
    }
  }
}

TEST_P(KernelTest, GateAndBackward) {
  for (const size_t width : {1, 13, 40}) {
    check([&](Trial& trial) {
      const Matrix x = trial.input(2 * width, sprinkled({90, -90, 0, kNan}, 20));
      trial.kernels().run(kernel::Gate{x, trial.output(width)});
      trial.kernels().run(kernel::GateBackward{x, trial.input(width), trial.output(2 * width)});
    });
  }
}

Scenario attention(const kernel::AttentionShape& shape, const Values& values = ordinary, bool drops = false) {
  return [=](Trial& trial) {
    const kernel::Attention forward{
        shape, trial.input(3 * shape.width(), values), trial.output(shape.width()), trial.output(shape.heads),
        {},    noise(trial, shape.positions, drops)};
    trial.kernels().run(forward);
    trial.kernels().run(kernel::AttentionBackward{shape,
                                                  forward.qkv,
                                                  forward.y,
                                                  forward.log_sums,
                                                  trial.input(shape.width()),
                                                  trial.output(3 * shape.width()),
                                                  {},
                                                  forward.noise});
  };
}

TEST_P(KernelTest, AttentionAndBackward) {
  for (const bool causal : {false, true}) {
    for (kernel::AttentionShape shape :
         std::vector<kernel::AttentionShape>{{1, 1, 1}, {5, 3, 7}, {18, 2, 40}}) {
      shape.causal = causal;
      for (const Batch& batch : batches_of(shape.positions)) check(batch, attention(shape));
    }
    // Around the edges of tiles, and the widest head.
    for (kernel::AttentionShape shape : std::vector<kernel::AttentionShape>{
             {64, 1, 16}, {65, 2, 3}, {131, 1, 8}, {67, 1, 65}, {3, 1, kernel::kMaxHeadDim}}) {
      shape.causal = causal;
      check({2, shape.positions, 2 * shape.positions}, attention(shape));
    }
  }
}

TEST_P(KernelTest, AttentionDropsTheSameSharesOnTheWayBack) {
  for (const kernel::AttentionShape& shape :
       std::vector<kernel::AttentionShape>{{5, 3, 7}, {64, 1, 16, true}, {131, 2, 3}, {131, 1, 65, true}})
    check({2, shape.positions, 2 * shape.positions}, attention(shape, ordinary, true));
}

// The reference does not round here. The tolerances are 2^-7 and 2^-10, four roundings of a factor of size 1.
TEST_P(KernelTest, AttentionInLowerPrecisions) {
  for (const auto& [precision, terms] :
       {std::pair(Precision::kBf16, size_t{20000}), {Precision::kTf32, 2500}}) {
    if (!has(precision)) continue;
    for (kernel::AttentionShape shape :
         std::vector<kernel::AttentionShape>{{37, 2, 40}, {70, 1, 17, true}, {66, 1, 70}}) {
      shape.precision = precision;
      check({2, shape.positions, 2 * shape.positions}, {terms}, attention(shape));
    }
  }
}

TEST_P(KernelTest, AttentionOnScoresThatWouldOverflowAPlainSoftmax) {
  const Values large = [](std::uint64_t random) { return 12 * ordinary(random); };
  for (const bool causal : {false, true}) check({1, 70, 70}, attention({70, 1, 4, causal}, large));
}

// A hidden key has a share of zero, which counts if it meets something that is not finite.
TEST_P(KernelTest, CausalAttentionOnValuesThatAreNotFiniteOrUnderflow) {
  const Values tiny = [](std::uint64_t random) { return 1e-44F * ordinary(random); };
  for (const Values& values : {sprinkled({kInfinity, -kInfinity, kNan}, 700), tiny})
    check({1, 70, 70}, attention({70, 8, 2, true}, values));
}

TEST_P(KernelTest, LossOverPositions) {
  constexpr size_t kClasses = 19;
  constexpr size_t kPositions = 21;
  check([&](Trial& trial) {
    std::vector<float> labels(trial.samples() * kPositions);
    for (size_t i = 0; i < labels.size(); ++i)
      labels[i] = static_cast<float>(random_bits(9, trial.first_row() * kPositions + i) % kClasses);
    trial.kernels().run(kernel::Loss{kernel::Objective::kSoftmax, trial.input(kPositions * kClasses),
                                     trial.upload(labels), trial.samples(), 0.75F, trial.column(nullptr),
                                     trial.output(kPositions * kClasses), kPositions});
  });
}

}  // namespace
}  // namespace lockstep::testing
