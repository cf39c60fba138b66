#include <gmock/gmock.h>

#include "devices/thread_pool.h"
#include "tests/ops/model/bench.h"

namespace lockstep::testing {
namespace {

Layers tower(std::int64_t width, std::int64_t outputs = 1) {
  return {{"table", "embedding", {}, {{"dim", 2}}},
          {"features", "concat", {"table", "numbers"}},
          {"first", "linear", {}, {{"width", width}}},
          {"first.relu", "relu"},
          {"first.dropout", "dropout", {}, {{"rate", 0.3}}},
          {"second", "linear", {}, {{"width", width}, {"bias", false}}},
          {"second.relu", "relu"},
          {"output", "linear", {}, {{"width", outputs}}}};
}

Layers transformer(std::int64_t width, std::int64_t feed) {
  const auto each = [](std::int64_t outputs) {
    return std::map<std::string, LayerSetting>{{"width", outputs}, {"each", true}};
  };
  return {{"tokens", "tokens", {}, {{"dim", width}}},
          {"x", "dropout", {}, {{"rate", 0.2}}},
          {"norm", "layer_norm"},
          {"norm.dropout", "dropout", {}, {{"rate", 0.2}}},
          {"qkv", "linear", {}, each(3 * width)},
          {"attention", "attention", {}, {{"heads", 2}, {"causal", true}}},
          {"out", "linear", {}, each(width)},
          {"out.dropout", "dropout", {}, {{"rate", 0.2}}},
          {"attended", "add", {"x", "out.dropout"}},
          {"up", "linear", {}, each(feed)},
          {"up.gelu", "gelu"},
          {"up.dropout", "dropout", {}, {{"rate", 0.2}}},
          {"down", "linear", {}, each(width)},
          {"fed", "add", {"attended", "down"}},
          {"head", "linear", {}, {{"width", 3}, {"each", true}, {"tie", "tokens"}, {"bias", false}}}};
}

TEST_P(ProgramTest, GradientOfEachObjective) {
  Bench(tower(5), kernels_, Objective::kSquared).expect_finite_differences();
  Bench(tower(5), kernels_, Objective::kLogistic).expect_finite_differences();
  Bench(tower(5, 3), kernels_, Objective::kSoftmax).expect_finite_differences();
}

TEST_P(ProgramTest, GradientOfLayersWideEnoughToSkipZeros) {
  Bench(tower(97), kernels_, Objective::kLogistic, {2, 17, 30}).expect_finite_differences(12);
}

TEST_P(ProgramTest, GradientOfATransformerWithATiedHead) {
  for (const std::int64_t width : {6, 8})
    Bench(transformer(width, 16), kernels_, Objective::kSoftmax, {4, 2, 5, 5}).expect_finite_differences(24);
}

// Bags are empty, or have weights and repeat their ids.
TEST_P(ProgramTest, GradientOfColumnsOfBags) {
  for (const char* reduce : {"sum", "mean", "max"}) {
    const Layers layers{{"all", "embedding", {}, {{"dim", 4}, {"reduce", reduce}}},
                        {"one", "embedding", {}, {{"dim", 4}, {"reduce", reduce}, {"columns", "c"}}},
                        {"plain", "embedding", {}, {{"dim", 4}, {"columns", "a"}}},
                        {"joined", "concat", {"plain", "all", "one"}},
                        {"squashed", "tanh"},
                        {"output", "linear", {}, {{"width", 1}}}};
    Bench(layers, kernels_, Objective::kLogistic, {.bags = 2}).expect_finite_differences();
  }
}

TEST_P(ProgramTest, GradientOfInteractions) {
  const Layers layers{
      {"table", "embedding", {}, {{"dim", 4}, {"columns", std::vector<std::string>{"C", "a"}}}},
      {"bag", "bag", {}, {{"dim", 4}, {"pairs", true}}},
      {"plain", "bag", {}, {{"dim", 4}}},
      {"mean", "bag", {}, {{"dim", 4}, {"reduce", "mean"}}},
      {"max", "bag", {}, {{"dim", 4}, {"reduce", "max"}}},
      {"ranges", "buckets", {}, {{"dim", 4}}},
      {"squashed", "tanh", {"plain"}},
      {"scaled", "vectors", {"numbers"}, {{"dim", 4}}},
      {"all", "concat", {"table", "bag", "scaled", "squashed", "ranges", "mean", "max"}},
      {"dots", "dots", {"all"}},
      {"pairs", "pairs", {"all"}},
      {"sum", "sum", {"all"}},
      {"middle", "slice", {"all"}, {{"from", 4}, {"width", 12}}},
      {"total", "total"},
      {"rescaled", "vectors", {"sum"}, {{"dim", 2}}},
      {"joined", "concat", {"dots", "pairs", "total", "rescaled"}},
      {"score", "linear", {}, {{"width", 1}}},
      {"output", "bias"}};
  Bench(layers, kernels_, Objective::kLogistic).expect_finite_differences();
}

TEST_P(ProgramTest, GradientOfValuesThatAreReadManyTimes) {
  const Layers layers{{"x", "linear", {}, {{"width", 3}}},
                      {"relu", "relu"},
                      {"square", "multiply", {"x", "x"}},
                      {"gated", "multiply", {"numbers", "relu"}},
                      {"sum", "add", {"x", "numbers", "square", "x"}},
                      {"soft", "sigmoid"},
                      {"dropped", "dropout", {}, {{"rate", 0.5}}},
                      {"twice", "concat", {"x", "x", "dropped"}},
                      {"nested", "concat", {"gated", "twice", "x", "twice", "numbers"}},
                      {"outer", "concat", {"nested", "soft"}},
                      {"output", "linear", {}, {{"width", 1}}}};
  Bench(layers, kernels_).expect_finite_differences();
}

TEST_P(ProgramTest, GradientOfAGraphWithNoDenseWeights) {
  Bench({{"table", "embedding", {}, {{"dim", 2}}}, {"output", "total"}}, kernels_)
      .expect_finite_differences();
}

TEST_P(ProgramTest, GradientOfSeveralLosses) {
  const Layers layers{{"table", "embedding", {}, {{"dim", 2}}},
                      {"squares", "multiply", {"table", "table"}},
                      {"penalty", "loss", {}, {{"weight", 0.3}}},
                      {"early", "linear", {"table"}, {{"width", 3}}},
                      {"helper", "task_loss", {}, {{"weight", 0.5}}},
                      {"scores", "linear", {"early"}, {{"width", 3}}},
                      {"size", "loss"}};
  Bench(layers, kernels_, Objective::kSoftmax).expect_finite_differences();
}

TEST_P(ProgramTest, WhatNoLossDependsOnHasAZeroGradient) {
  const Layers layers{{"table", "embedding", {}, {{"dim", 2}}},
                      {"frozen", "linear", {}, {{"width", 3}}},
                      {"stop", "stop_gradient"},
                      {"scores", "linear", {}, {{"width", 1}}}};
  Bench bench(layers, kernels_);
  const Floats gradient = bench.gradient();
  EXPECT_THAT(std::span(gradient).first(2 * kDenseBlock), ::testing::Each(0));
  EXPECT_NE(gradient[2 * kDenseBlock], 0);
  EXPECT_THAT(bench.id_gradients(0), ::testing::Each(0));
}

// A padding row's embedding is zeros, so its norm is 0, and its logarithm is not finite.
TEST_P(ProgramTest, PaddingPutsNoNanIntoAGradient) {
  for (const char* op : {"rsqrt", "log", "sqrt"}) {
    const Layers layers{{"table", "embedding", {}, {{"dim", 2}}},
                        {"mixed", "linear", {}, {{"width", 4}, {"bias", false}}},
                        {"squares", "multiply", {"mixed", "mixed"}},
                        {"norm", "total"},
                        {"unbounded", op},
                        {"unit", "divide", {"mixed", "unbounded"}},
                        {"joined", "concat", {"unit", "unbounded"}},
                        {"scores", "linear", {}, {{"width", 1}}}};
    for (const float slope : Bench(layers, kernels_).gradient()) ASSERT_TRUE(std::isfinite(slope)) << op;
  }
}

TEST_P(ProgramTest, PredictionDropsNothing) {
  Layers without = tower(8);
  without.erase(without.begin() + 4);
  EXPECT_EQ(Bench(tower(8), kernels_).predicted_squared_errors(),
            Bench(without, kernels_).predicted_squared_errors());
  EXPECT_NE(Bench(tower(8), kernels_).gradient(), Bench(without, kernels_).gradient());
}

TEST_P(ProgramTest, FusingChangesNoBit) {
  Layers apart = tower(20);
  apart.insert(apart.begin() + 3, {"between", "concat"});
  Bench fused(tower(20), kernels_);
  Bench unfused(apart, kernels_);
  ASSERT_EQ(unfused.stage().steps.size(), fused.stage().steps.size() + 5);
  EXPECT_EQ(fused.gradient(), unfused.gradient());
  EXPECT_EQ(fused.losses(), unfused.losses());
  EXPECT_EQ(fused.id_gradients(0), unfused.id_gradients(0));
}

TEST_P(ProgramTest, FusingATransformersDropoutChangesNoBit) {
  Layers apart;
  for (const Layer& layer : transformer(8, 16)) {
    if (layer.op == "dropout") apart.push_back({"before." + layer.name, "concat"});
    apart.push_back(layer);
  }
  Bench fused(transformer(8, 16), kernels_, Objective::kSoftmax, {4, 2, 5, 5});
  Bench unfused(apart, kernels_, Objective::kSoftmax, {4, 2, 5, 5});
  ASSERT_GT(unfused.stage().steps.size(), fused.stage().steps.size() + 8);
  EXPECT_EQ(fused.gradient(), unfused.gradient());
  EXPECT_EQ(fused.losses(), unfused.losses());
}

TEST_P(ProgramTest, WhatIsCalledFinishedNeverChangesAgain) {
  Bench bench(transformer(32, 8200), kernels_, Objective::kSoftmax, {8, 1, 8, 2});
  const Floats expected = bench.gradient();
  for (const size_t threads : {1, 3}) {
    Floats heard(expected.size());
    std::vector<size_t> bounds{expected.size()};
    ThreadPool(threads).run([&] {
      bench.gradient(0, 8, [&](const Array<float>& sum, size_t from) {
        std::copy(&sum[from], sum.data() + bounds.back(), &heard[from]);
        bounds.push_back(from);
      });
    });
    EXPECT_EQ(heard, expected);
    EXPECT_EQ(std::ranges::adjacent_find(bounds, std::less_equal()), bounds.end());
    // With more threads, ranges that finish at about the same time may come in one call.
    EXPECT_GE(bounds.size(), threads == 1 ? 4 : 2);
  }
}

// Two towers of unequal depth, on one input. The first's weights come first, and are many.
Layers towers() {
  return {{"table", "embedding", {}, {{"dim", 2}}},
          {"features", "concat", {"table", "numbers"}},
          {"left", "linear", {}, {{"width", 600}}},
          {"left.tanh", "tanh"},
          {"left.wide", "linear", {}, {{"width", 500}}},
          {"left.out", "linear", {}, {{"width", 8}}},
          {"right", "linear", {"features"}, {{"width", 550}}},
          {"right.sigmoid", "sigmoid"},
          {"right.wide", "linear", {}, {{"width", 500}}},
          {"right.tanh", "tanh"},
          {"right.out", "linear", {}, {{"width", 8}}},
          {"both", "add", {"left.out", "right.out"}},
          {"output", "linear", {}, {{"width", 1}}}};
}

TEST_P(ProgramTest, TowersRunSideBySideAndKeepTheirBits) {
  Bench bench(towers(), kernels_, Objective::kLogistic, {1, 6, 6});
  EXPECT_EQ(bench.stage().waves() < bench.stage().steps.size(), !kernels_->has_one_stream());
  const ir::Stage chain = Bench(tower(96), kernels_).stage();
  EXPECT_EQ(chain.waves(), chain.steps.size());
  bench.expect_finite_differences(2);
  Floats expected;
  ThreadPool(1).run([&] { expected = bench.gradient(); });
  for (int trial = 0; trial < 5; ++trial) {
    Floats heard(expected.size());
    size_t end = expected.size();
    ThreadPool(3).run([&] {
      bench.gradient(0, 1, [&](const Array<float>& sum, size_t from) {
        std::copy(&sum[from], sum.data() + std::exchange(end, from), &heard[from]);
      });
    });
    EXPECT_TRUE(heard == expected);
  }
}

Floats tree_sum(Bench& bench, size_t first, size_t lanes, size_t lanes_at_once) {
  if (lanes == lanes_at_once) return bench.gradient(first, lanes);
  Floats sum = tree_sum(bench, first, lanes / 2, lanes_at_once);
  std::ranges::transform(sum, tree_sum(bench, first + lanes / 2, lanes / 2, lanes_at_once), sum.begin(),
                         std::plus());
  return sum;
}

TEST_P(ProgramTest, LanesSumAlikeHoweverTheyAreLaunched) {
  const Cut cut{16, 17, 230};
  Bench whole(tower(96), kernels_, Objective::kLogistic, cut);
  Floats expected;
  ThreadPool(3).run([&] { expected = whole.gradient(); });
  for (const size_t lanes_at_once : {1, 2, 8}) {
    Bench parts(tower(96), kernels_, Objective::kLogistic, cut);
    ThreadPool(1).run([&] { EXPECT_EQ(tree_sum(parts, 0, cut.lanes, lanes_at_once), expected); });
    EXPECT_EQ(parts.losses(), whole.losses());
    EXPECT_EQ(parts.id_gradients(0), whole.id_gradients(0));
  }
}

INSTANTIATE_TEST_SUITE_P(, ProgramTest, ::testing::Values("reference", "cpu", "cuda_on_host"),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace lockstep::testing
