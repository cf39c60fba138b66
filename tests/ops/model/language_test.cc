// The layers of a llama, and the loss over many tokens.

#include "tests/ops/model/bench.h"

namespace lockstep::testing {
namespace {

Layers llama_layers(std::int64_t vocabulary, std::int64_t key_heads) {
  const auto each = [](std::int64_t width) {
    return Settings{{"width", width}, {"each", true}, {"bias", false}};
  };
  Settings head = each(vocabulary);
  head["tie"] = "tokens";
  const Settings attention{{"heads", 4}, {"kv_heads", key_heads}, {"causal", true}, {"rope_base", 30}};
  return {{"tokens", "tokens", {}, {{"dim", 8}, {"longest", 200}}},
          {"norm", "rms_norm"},
          {"qkv", "linear", {}, each((4 + 2 * key_heads) * 4)},
          {"attention", "attention", {}, attention},
          {"up", "linear", {}, each(12)},
          {"gated", "swiglu"},
          {"down", "linear", {}, each(8)},
          {"fed", "add", {"tokens", "down"}},
          {"head", "linear", {}, head}};
}

ModelGraph model_of_tokens(const Layers& layers, size_t vocabulary, Cut cut) {
  return build_model(layers, {.numbers = cut.text, .positions = cut.text, .tokens = vocabulary},
                     {Objective::kSoftmax, Floats(vocabulary), cut.text, true}, 7);
}

TEST_P(ProgramTest, GradientOfALlama) {
  const Cut cut{4, 2, 5, 5};
  for (const std::int64_t key_heads : {1, 2, 4}) {
    const ModelGraph model = model_of_tokens(llama_layers(3, key_heads), 3, cut);
    Bench fused(model, kernels_, Objective::kSoftmax, cut);
    Bench defined(decomposed(model), kernels_, Objective::kSoftmax, cut);
    const Floats expected = defined.gradient();
    const Floats gradient = fused.gradient();
    for (size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(gradient[i], expected[i], 1e-5) << i;
    if (key_heads == 2) fused.expect_finite_differences(12);
  }
}

// A lane has a whole tile and a short one, and the second lane ends in padding.
TEST_P(ProgramTest, ScoresInTilesChangeNoBit) {
  constexpr size_t kVocabulary = 1030;
  const Cut cut{2, 3, 5, 90};
  Layers layers = llama_layers(kVocabulary, 2);
  const auto bench = [&] {
    return Bench(model_of_tokens(layers, kVocabulary, cut), kernels_, Objective::kSoftmax, cut);
  };
  Bench tiled = bench();
  layers.push_back({"between", "concat"});
  Bench whole = bench();
  EXPECT_LT(tiled.stage().floats, whole.stage().floats);
  EXPECT_TRUE(tiled.gradient() == whole.gradient());
  EXPECT_EQ(tiled.losses(), whole.losses());
}

TEST(Compiling, ALaneNeverHoldsAllItsScores) {
  constexpr size_t kVocabulary = 50'000;
  const ModelGraph model = model_of_tokens(llama_layers(kVocabulary, 2), kVocabulary, {.text = 200});
  EXPECT_LT(compile(model, {.lane_rows = 20}).lanes.floats, kVocabulary * 200 * 20 / 10);
}

TEST(Compiling, RecomputingKeepsFewerActivations) {
  Layers layers{{"0", "linear", {"numbers"}, {{"width", 64}}}};
  for (int block = 1; block <= 16; ++block) {
    const std::string input = layers.back().name;
    const std::string name = std::to_string(block);
    layers.insert(layers.end(), {{name + ".up", "linear", {}, {{"width", 512}}},
                                 {name + ".gated", "swiglu"},
                                 {name + ".down", "linear", {}, {{"width", 64}}},
                                 {name, "add", {input, name + ".down"}}});
  }
  layers.push_back({"score", "linear", {}, {{"width", 1}}});
  ModelGraph model = model_of(layers);
  const size_t kept = compile(model, {.lane_rows = 32}).lanes.floats;
  model.recomputes = true;
  EXPECT_LT(compile(model, {.lane_rows = 32}).lanes.floats, kept / 4);
}

}  // namespace
}  // namespace lockstep::testing
