#include <gtest/gtest.h>

#include "tests/ops/model/bench.h"
#include "tests/support/scratch.h"

namespace lockstep::testing {
namespace {

Features table_features() { return {3, {"user", "item1", "item2"}, false}; }
Layer linear(const char* name, std::int64_t width) { return {name, "linear", {}, {{"width", width}}}; }
Layer embedding() { return {"e", "embedding", {}, {{"dim", 4}}}; }

// Layer i stands on line i + 1.
ModelGraph built(Layers layers, const Features& features = table_features()) {
  for (std::size_t i = 0; i < layers.size(); ++i) layers[i].where = {"job.toml", i + 1};
  return build_model(layers, features, {kernel::Objective::kLogistic, {-2}}, 0);
}

void expect_mistake(const Layers& layers, int line, const std::string& words,
                    const Features& features = table_features()) {
  const std::string message = error_of([&] { built(layers, features); });
  EXPECT_TRUE(message.starts_with("job.toml:" + std::to_string(line) + ": error: ")) << message;
  EXPECT_NE(message.find(words), std::string::npos) << message << "\nlacks: " << words;
}

TEST(Graph, MistakesInLossesAndGivenWeights) {
  const auto weight = [](const char* name, const Counts& shape) {
    return Layer{name, "weight", {}, {{"shape", shape}, {"key", "w"}}};
  };
  const Layer head{"head", "linear", {"numbers"}, {{"width", 1}}};
  expect_mistake({head, {"s", "scores"}}, 2, "the model has no loss");
  expect_mistake({{"y", "label"}, head, {"s", "add", {"head", "y"}}}, 3, "depend on the label");
  expect_mistake({weight("a", {1}), weight("b", {1}), head, {"s", "add", {"head", "a", "b"}}}, 4,
                 "two weights are stored as");
  expect_mistake({weight("a", {1, 2}), {"head", "linear", {"numbers", "a"}, {{"width", 1}}}}, 2,
                 "its input 2 has the shape [1, 2], and should have [1, 3]");
}

TEST(Graph, MistakesInSequences) {
  const Features text{.numbers = 5, .positions = 5, .tokens = 256};
  const Layer tokens{"t", "tokens", {}, {{"dim", 8}}};
  const auto tied = [](const char* name, const char* to, std::int64_t width) {
    return Layer{name, "linear", {"t"}, {{"width", width}, {"each", true}, {"tie", to}}};
  };
  expect_mistake({tokens}, 1, "only text has tokens");
  expect_mistake({tokens, {"a", "attention", {}, {{"heads", 2}}}}, 2, "8 wide, which does not divide", text);
  expect_mistake({linear("a", 771), {"b", "attention"}}, 2, "a head is 257 wide, and the limit is 256");
  expect_mistake({tokens, tied("h", "tt", 256)}, 2, "did you mean \"t\"?", text);
  expect_mistake({tokens, tied("h", "t", 255)}, 2, "whose weight is [255, 8], and \"t\" has one of [256, 8]",
                 text);
  expect_mistake({tokens, {"r", "relu"}, tied("h", "r", 256)}, 3, "and \"r\" has none", text);
}

TEST(Graph, MistakesInNamesAndWiring) {
  expect_mistake({linear("a", 2), {"b", "rleu"}}, 2, "unknown op \"rleu\"\n  fix: did you mean \"relu\"?");
  expect_mistake({linear("a", 2), linear("a", 1)}, 2, "an earlier layer has this name");
  expect_mistake({linear("hidden", 2), {"b", "relu", {"hiden"}}}, 2, "did you mean \"hidden\"?");
  expect_mistake({{"a", "relu", {"a"}}}, 1, "no earlier layer is named \"a\"");
  expect_mistake({linear("a", 2), embedding(), linear("b", 1)}, 1, "no later layer reads layer \"a\"");
  expect_mistake({linear("a", 2), {"e", "embedding", {"a"}}}, 2, "embedding takes no input");
  expect_mistake({linear("a", 2), {"b", "relu", {"a", "a"}}}, 2, "relu takes 1 input, not 2");
  expect_mistake({linear("a", 2), {"b", "add"}}, 2, "add takes at least 2 inputs");
  expect_mistake({linear("a", 2), {"b", "multiply", {"a", "a", "a"}}}, 2, "multiply takes 2 inputs, not 3");
  expect_mistake({{"a", "total"}}, 1, "the model has no weights to learn");
}

TEST(Graph, MistakesInSettings) {
  expect_mistake({{"a", "linear", {}, {{"init", 1}, {"bias", true}}}}, 1, "linear needs the key \"width\"");
  expect_mistake({{"e", "embedding", {}, {{"init", 1}}}}, 1, "embedding needs the key \"dim\"");
  expect_mistake({{"a", "linear", {}, {{"widht", 1}}}}, 1,
                 "unknown key \"widht\"\n  fix: did you mean \"width\"?");
  expect_mistake({{"a", "linear", {}, {{"width", 1}, {"bais", true}}}}, 1, "did you mean \"bias\"?");
  expect_mistake({{"a", "relu", {}, {{"width", 1}}}}, 1, "relu has no key \"width\"");
  for (const LayerSetting& width : std::vector<LayerSetting>{0, -1, 1.5, true, "8", 1 << 21})
    expect_mistake({{"a", "linear", {}, {{"width", width}}}}, 1, "width must be a whole number from 1 to");
  for (const LayerSetting& rate : std::vector<LayerSetting>{1, -0.1, std::stod("nan"), "half"})
    expect_mistake({{"a", "dropout", {}, {{"rate", rate}}}}, 1, "rate must be a number from 0 to below 1");
  expect_mistake({{"a", "linear", {}, {{"width", 1}, {"bias", 1}}}}, 1, "bias must be true or false");
  expect_mistake({{"e", "embedding", {}, {{"columns", 1}}}}, 1, "columns must be a name or a list of names");
}

TEST(Graph, MistakesInShapesAndSizes) {
  expect_mistake({embedding(), linear("a", 2)}, 2, "the last layer is 2 wide, but this task needs 1");
  expect_mistake({linear("a", 2), {"b", "add", {"a", "numbers"}}}, 2,
                 "the shapes [2] and [3] do not broadcast");
  expect_mistake({{"a", "slice", {}, {{"from", 2}, {"width", 2}}}}, 1,
                 "from + width is 4, but its input is 3");
  expect_mistake({linear("a", 2), {"b", "dots"}}, 2, "a single vector, which has no pairs");
  expect_mistake({linear("a", 1 << 20), {"b", "concat", {"a", "numbers"}}}, 2,
                 "its result is 1,048,579 wide");
  expect_mistake({linear("a", 1 << 20), {"b", "vectors", {}, {{"dim", 1025}}}}, 2,
                 "the limit is 1,073,741,824");
  expect_mistake({linear("a", 1 << 20), linear("b", 1 << 20)}, 2, "more than 4,294,967,296 elements");
  Layers deep;
  for (int i = 0; i < 300; ++i) deep.push_back({std::to_string(i), "linear", {}, {{"width", 1 << 16}}});
  expect_mistake(deep, 257, "more than 1,099,511,627,776 dense weights");
  expect_mistake(Layers(kMaxLayers + 1), 10'001, "at most 10,000 layers");
}

TEST(Graph, MistakesInAxesAndIndices) {
  const auto shaped = [](const char* op, const Counts& shape) {
    return Layer{"a", op, {}, {{"shape", shape}}};
  };
  expect_mistake({shaped("reshape", {2, 2})}, 1, "the shape [3] cannot become [2, 2]");
  expect_mistake({shaped("broadcast", {3, 2})}, 1, "[3] and [3, 2] do not broadcast");
  expect_mistake({shaped("broadcast", {1})}, 1, "[3] does not broadcast to [1]");
  for (const Counts& shape : {Counts{0}, Counts{-1, 3}, Counts(9, 1), Counts{1 << 21}})
    expect_mistake({shaped("reshape", shape)}, 1, "shape must be a list of 1 to 8 whole numbers");
  expect_mistake({shaped("weight", Counts(8, 1 << 20))}, 1, "more than 4,294,967,296 elements");
  expect_mistake({{"a", "constant", {}, {{"shape", Counts(8, 1 << 20)}, {"value", 1}}}}, 1, "more than 2^40");
  expect_mistake({{"a", "constant", {}, {{"value", 1e39}}}}, 1, "value must be a number from");
  expect_mistake({{"a", "softmax", {}, {{"axis", 1}}}}, 1,
                 "shape [3], so axis must be a whole number from -1 to 0");
  expect_mistake({{"a", "transpose", {}, {{"order", Counts{1, 0}}}}}, 1, "no order of the dimensions of [3]");
  expect_mistake({{"a", "slice", {}, {{"axis", 0}, {"from", 2}, {"width", 2}}}}, 1, "[2, 4) is no part");
  expect_mistake({{"a", "gather", {"numbers", "numbers"}}}, 1, "pass it through op = \"integer\"");
  expect_mistake({embedding(), {"a", "matmul", {"e", "numbers"}}}, 2, "[3, 4] and [3] cannot be multiplied");
  expect_mistake({embedding(), {"a", "einsum", {"e", "e"}, {{"formula", "ij,jk->ik"}}}}, 2,
                 "j has two lengths");
}

TEST(Graph, MistakesInLossesAndOutputs) {
  expect_mistake({{"a", "loss"}}, 1, "no layer that gives its scores");
  expect_mistake({{"a", "task_loss"}, linear("b", 1)}, 1, "its input is 3 wide, but this task needs 1");
  for (const char* name : {"Prediction", "a.0", "A"})
    expect_mistake({linear("b", 1), {"a", "output"}, {name, "output"}}, 3, "must be new and have no dot");
  expect_mistake({linear("a", 4097), {"b", "output"}, linear("c", 1)}, 2, "the limit is 4,096");
}

TEST(Graph, MistakesAboutTheData) {
  expect_mistake({linear("a", 1)}, 1, "the data has no number columns", {0, {"user"}, false});
  expect_mistake({{"b", "buckets"}}, 1, "the data has no number columns", {0, {"user"}, false});
  expect_mistake({embedding()}, 1, "read libsvm entries with op = \"bag\"", {0, {}, true});
  expect_mistake({{"b", "bag"}}, 1, "only libsvm data has entries");
  expect_mistake({{"b", "bag", {}, {{"reduce", "min"}}}}, 1, "reduce must be", {0, {}, true});
  expect_mistake({{"b", "bag", {}, {{"reduce", "max"}, {"pairs", true}}}}, 1, "pairs needs", {0, {}, true});
  expect_mistake({{"e", "embedding", {}, {{"columns", "usr"}}}}, 1, "did you mean \"user\"?");
}

TEST(Graph, TablesTakeColumnsInTheOrderNamedAndShareASource) {
  using Names = std::vector<std::string>;
  const ModelGraph graph = built({{"a", "embedding", {}, {{"dim", 2}, {"columns", Names{"item2", "ITEM*"}}}},
                                  {"b", "embedding", {}, {{"dim", 3}}},
                                  {"c", "embedding", {}, {{"dim", 1}, {"columns", "*"}}},
                                  {"all", "concat", {"a", "b", "c"}},
                                  linear("output", 1)});
  EXPECT_EQ(graph.weights.sources, (std::vector<IdSource>{{IdList{2, 1}}, {IdList{0, 1, 2}}}));
  EXPECT_EQ(graph.weights.tables[2].source, 1);
  EXPECT_EQ(graph.flops(), 2 * (4 + 9 + 3));
}

TEST(Graph, OnlyTheLastBiasStartsAtTheBestConstant) {
  const WeightLayout layout = built({linear("a", 1), linear("b", 1)}).weights;
  ASSERT_EQ(layout.parameters.size(), 4);
  EXPECT_TRUE(layout.parameters[1].start.empty());
  EXPECT_EQ(layout.parameters[3].name, "b.bias");
  EXPECT_EQ(layout.parameters[3].start, std::vector<float>{-2});
  EXPECT_EQ(layout.dense_size, 4 * kDenseBlock);
}

TEST(Plan, PredictionThroughAChainNeedsRoomForTwoLayers) {
  Layers layers;
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) layers.push_back(linear(name, 48));
  layers.push_back(linear("output", 1));
  EXPECT_EQ(compile(built(layers), {Purpose::kPrediction}).lanes.floats, 2 * 48);
}

}  // namespace
}  // namespace lockstep::testing
