// What each generic layer gives, on small numbers that can be checked by eye.

#include <gmock/gmock.h>

#include <numbers>
#include <numeric>

#include "tests/ops/model/bench.h"

namespace lockstep::testing {
namespace {

// Checks the last of some layers, which can read "numbers" = [-1.5, 0, 4], "grid" = [[0, 1, 2], [3, 4, 5]],
// which is shared, and "own", the same for each sample.
void expect_value(const std::shared_ptr<Kernels>& kernels, const Layers& tested, const ir::Shape& shape,
                  const Floats& expected, int line = __builtin_LINE()) {
  SCOPED_TRACE(line);
  Layers layers{{"count", "range", {}, {{"count", 6}}},
                {"grid", "reshape", {}, {{"shape", Counts{2, 3}}}},
                {"zero", "multiply", {"numbers"}, {{"value", 0}}},
                {"own", "add", {"grid", "zero"}},
                {"scores", "linear", {}, {{"width", 1}}}};
  layers.insert(layers.end(), tested.begin(), tested.end());
  layers.push_back({"shown", "output"});
  layers.push_back({"last", "bias", {"scores"}});
  const ModelGraph model = model_of(layers);
  EXPECT_EQ(model.layers[model.layers.size() - 2].shape, shape);
  Bench bench(model, kernels, Objective::kSquared, {1, 2, 2});
  bench.numbers() = {9, 9, 9, -1.5, 0, 4};
  const Floats rows = bench.predict(1 + expected.size());
  EXPECT_THAT(Floats(&rows[2 + expected.size()], rows.data() + rows.size()),
              ::testing::Pointwise(::testing::NanSensitiveFloatEq(), expected));
}

Layers one(const char* op, std::vector<std::string> inputs, Settings settings = {}) {
  return {{"tested", op, std::move(inputs), std::move(settings)}};
}

TEST_P(ProgramTest, ElementwiseLayers) {
  expect_value(kernels_, one("exp", {"numbers"}), {3}, {0.22313016F, 1, 54.598150F});
  expect_value(kernels_, one("log", {"numbers"}), {3}, {NAN, -INFINITY, 1.3862944F});
  expect_value(kernels_, one("sqrt", {"numbers"}), {3}, {NAN, 0, 2});
  expect_value(kernels_, one("rsqrt", {"numbers"}), {3}, {NAN, INFINITY, 0.5});
  expect_value(kernels_, one("integer", {"numbers"}), {3}, {-1, 0, 4});
  expect_value(kernels_, one("subtract", {"numbers", "grid"}), {2, 3}, {-1.5, -1, 2, -4.5, -4, -1});
  expect_value(kernels_, one("divide", {"count"}, {{"value", 2}}), {6}, {0, 0.5, 1, 1.5, 2, 2.5});
  expect_value(kernels_, one("minimum", {"own", "numbers"}), {2, 3}, {-1.5, 0, 2, -1.5, 0, 4});
  expect_value(kernels_, one("maximum", {"numbers"}, {{"value", 1.5}}), {3}, {1.5, 1.5, 4});
  expect_value(kernels_, one("multiply", {"count", "own"}), {6}, {0, 1, 4, 9, 16, 25});
  expect_value(kernels_, one("constant", {}, {{"value", -2}, {"shape", Counts{1, 2}}}), {1, 2}, {-2, -2});
}

TEST_P(ProgramTest, ComparisonsAndMasks) {
  const std::map<std::string, Floats> results{{"equal", {0, 1, 0}},   {"not_equal", {1, 0, 1}},
                                              {"less", {1, 0, 0}},    {"less_equal", {1, 1, 0}},
                                              {"greater", {0, 0, 1}}, {"greater_equal", {0, 1, 1}}};
  for (const auto& [op, result] : results)
    expect_value(kernels_, one(op.c_str(), {"numbers"}, {{"value", 0}}), {3}, result);
  expect_value(kernels_, one("where", {"numbers", "grid", "numbers"}), {2, 3}, {0, 0, 2, 3, 0, 5});
  expect_value(kernels_, one("mask", {"grid", "numbers"}), {2, 3}, {0, -INFINITY, 2, 3, -INFINITY, 5});
  expect_value(kernels_, one("mask", {"numbers", "grid"}, {{"value", 7}}), {2, 3}, {7, 0, 4, -1.5, 0, 4});
  expect_value(kernels_,
               {{"row", "reshape", {"numbers"}, {{"shape", Counts{1, 3}}}},
                {"column", "transpose", {}, {{"order", Counts{1, 0}}}},
                {"triangle", "less_equal", {"row", "column"}}},
               {3, 3}, {1, 0, 0, 1, 1, 0, 1, 1, 1});
}

TEST_P(ProgramTest, LayersAlongAnAxis) {
  for (const char* x : {"grid", "own"}) {
    expect_value(kernels_, one("sum", {x}, {{"axis", 1}}), {2}, {3, 12});
    expect_value(kernels_, one("mean", {x}, {{"axis", 0}, {"keep", true}}), {1, 3}, {1.5, 2.5, 3.5});
    expect_value(kernels_, one("max", {x}, {{"axis", -1}}), {2}, {2, 5});
    expect_value(kernels_, one("argmax", {x}, {{"axis", 0}}), {3}, {1, 1, 1});
    expect_value(kernels_, one("slice", {x}, {{"axis", 1}, {"from", 1}, {"width", 1}}), {2, 1}, {1, 4});
    expect_value(kernels_, one("concat", {x, "grid"}, {{"axis", 1}}), {2, 6},
                 {0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5});
    expect_value(kernels_, one("transpose", {x}, {{"order", Counts{1, 0}}}), {3, 2}, {0, 3, 1, 4, 2, 5});
    constexpr float kLow = 0.047425873F;
    expect_value(kernels_, one("softmax", {x}, {{"axis", 0}}), {2, 3},
                 {kLow, kLow, kLow, 1 - kLow, 1 - kLow, 1 - kLow});
  }
  expect_value(kernels_, one("argmax", {"zero"}), {1}, {0});
  expect_value(kernels_, {{"large", "multiply", {"numbers"}, {{"value", 100}}}, {"logs", "log_softmax"}}, {3},
               {-550, -400, 0});
  expect_value(kernels_, one("broadcast", {"numbers"}, {{"shape", Counts{2, 3}}}), {2, 3},
               {-1.5, 0, 4, -1.5, 0, 4});
}

TEST_P(ProgramTest, ProductsAndGathers) {
  for (const char* x : {"grid", "own"}) {
    expect_value(kernels_, one("matmul", {x, "numbers"}), {2}, {8, 15.5});
    expect_value(kernels_, one("einsum", {"own", x}, {{"formula", "ik,jk->ij"}}), {2, 2}, {5, 14, 14, 50});
    expect_value(kernels_, one("einsum", {x, "own"}, {{"formula", "ik,ik->k"}}), {3}, {9, 17, 29});
    // The indices are [1, 2, 6], of which the last is out of range.
    const Layers indices{{"shifted", "add", {"numbers"}, {{"value", 2.5}}}, {"ids", "integer"}};
    const auto gather = [&](std::int64_t axis) {
      return Layers{indices[0], indices[1], {"tested", "gather", {x, "ids"}, {{"axis", axis}}}};
    };
    expect_value(kernels_, gather(0), {3, 3}, {3, 4, 5, 0, 0, 0, 0, 0, 0});
    expect_value(kernels_, gather(1), {2, 3}, {1, 2, 0, 4, 5, 0});
    expect_value(kernels_,
                 {{"ids", "range", {}, {{"count", 2}}},
                  {"diagonal", "gather", {x, "ids"}, {{"axis", 1}, {"batched", true}}}},
                 {2}, {0, 4});
  }
}

TEST_P(ProgramTest, RmsNorm) {
  const Layers layers{{"x", "vectors", {}, {{"dim", 2}}},
                      {"norm", "rms_norm", {}, {{"epsilon", 0.5}}},
                      {"shown", "output"},
                      {"scores", "linear", {}, {{"width", 1}}}};
  Bench(layers, kernels_).expect_finite_differences();

  Bench bench(layers, kernels_, Objective::kSquared, {1, 1, 1});
  bench.numbers() = {1, 0, -1};
  std::ranges::copy(Floats{1, 4, 1, 1, 1, 0}, bench.parameter(0).begin());
  std::ranges::copy(Floats{3, 6}, bench.parameter(1).begin());
  // The vectors are [1, 4], [0, 0] and [-1, 0], so the roots are 3, that of a half, and 1.
  EXPECT_THAT(bench.predict(7), ::testing::ElementsAre(::testing::_, 1, 8, 0, 0, -3, 0));
}

TEST_P(ProgramTest, AttentionDropsTheSharesThatItsDefinitionDrops) {
  const auto layers = [](double rate) {
    return Layers{{"x", "vectors", {}, {{"dim", 12}}},
                  {"mixed", "attention", {}, {{"heads", 2}, {"dropout", rate}}},
                  {"scores", "linear", {}, {{"width", 1}}}};
  };
  Bench fused(layers(0.4), kernels_);
  Bench defined(decomposed(model_of(layers(0.4))), kernels_, Objective::kSquared, {});
  Bench whole(layers(0), kernels_);
  EXPECT_THAT(fused.gradient(), ::testing::Pointwise(::testing::FloatNear(1e-4), defined.gradient()));
  EXPECT_NE(fused.gradient(), whole.gradient());
  EXPECT_EQ(fused.predict(1), whole.predict(1));
}

// The labels are 0, 1 and 2, so with two classes some are left out.
TEST_P(ProgramTest, ALossOfItsOwnOverGivenWeights) {
  const Layers layers{{"matrix", "weight", {}, {{"shape", Counts{2, 3}}, {"key", "head.kernel"}}},
                      {"label", "label"},
                      {"logits", "linear", {"numbers", "matrix"}, {{"width", 2}}},
                      {"loss", "cross_entropy", {"logits", "label"}},
                      {"first", "slice", {"logits"}, {{"axis", 0}, {"from", 0}, {"width", 1}}},
                      {"scores", "scores"}};
  const ModelGraph model = model_of(layers);
  ASSERT_EQ(model.weights.parameters.size(), 1);
  EXPECT_EQ(model.weights.parameters[0].name, "head.kernel");
  Bench(layers, kernels_).expect_finite_differences();

  Bench even(layers, kernels_, Objective::kSquared, {1, 8, 8});
  std::ranges::fill(even.parameter(0), 0);
  even.gradient();
  EXPECT_THAT(even.losses(), ::testing::Contains(0));
  EXPECT_NEAR(std::reduce(even.losses().begin(), even.losses().end()) / 8, std::numbers::ln2, 1e-6);
}

}  // namespace
}  // namespace lockstep::testing
