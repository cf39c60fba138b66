// Matrices that lie in bf16, and sums that ride on a layer: their kernels, and the plans that choose them.

#include <cmath>
#include <numeric>
#include <vector>

#include "ops/fused/ops.h"
#include "ops/layers/build_model.h"
#include "ops/model/compile.h"
#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

using std::size_t;

// The reference keeps floats. This allows two roundings to bf16 of a value below 8.
constexpr Tolerance kTwoRoundings{80000};

// One trial's matrices, each of which is narrow if that is asked for and the back end can.
class Narrowing {
 public:
  Narrowing(Trial& trial, unsigned asked)
      : trial_(trial), asked_{(asked & 1U) != 0, (asked & 2U) != 0, (asked & 4U) != 0, (asked & 8U) != 0} {}

  const kernel::Narrow& asked() const { return asked_; }
  kernel::Narrow given() const { return trial_.kernels().keeps_narrow() ? asked_ : kernel::Narrow{}; }

  // Its values are exact in bf16.
  Matrix input(size_t width, bool narrow) {
    const Matrix floats =
        trial_.input(width, [](std::uint64_t random) { return std::round(64 * ordinary(random)) / 64; });
    const Matrix matrix = room(width);
    copy(kernel::writing(floats), as_stored(matrix, narrow));
    return matrix;
  }

  Matrix room(size_t width) {
    const size_t stride = width + 8;
    return {reinterpret_cast<float*>(trial_.scratch(4 * trial_.rows() * stride)), trial_.rows(), width,
            stride};
  }

  // Copies a result to where it is compared.
  void show(Matrix matrix, bool narrow) {
    copy(as_stored(matrix, narrow), kernel::writing(trial_.output(matrix.width)));
  }

 private:
  kernel::Elements as_stored(Matrix matrix, bool narrow) const {
    kernel::Elements view = kernel::writing(matrix);
    if (narrow && trial_.kernels().keeps_narrow()) view.element = kernel::Element::kBFloat16;
    return view;
  }

  // As the maxima of segments of one row, which may change the type.
  void copy(kernel::Elements from, kernel::Elements to) {
    std::vector<std::uint32_t> offsets(from.rows + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    trial_.kernels().run(kernel::SegmentReduce{
        kernel::Reduction::kMax, {trial_.upload(offsets), from.rows, from.rows}, kernel::reading(from), to});
  }

  Trial& trial_;
  kernel::Narrow asked_;
};

kernel::Noise some_dropout(const Trial& trial) {
  return {.key = 5,
          .first_place = static_cast<std::uint32_t>(trial.first_row()),
          .threshold = 9000,
          .keep_scale = 1.25F};
}

void narrow_linear(Trial& trial, unsigned choice, size_t inputs, size_t outputs,
                   kernel::Function activation) {
  Narrowing matrices(trial, choice);
  const kernel::Narrow& narrow = matrices.asked();
  const kernel::LinearShape shape{trial.lane_rows(), inputs, outputs, true, false, false, Precision::kBf16};
  const kernel::LinearWeights weights{shape, trial.parameter(inputs * outputs), trial.parameter(outputs),
                                      trial.scratch(trial.kernels().packed_bytes(shape))};
  trial.kernels().run(kernel::PackWeights{weights});
  const bool gelu = activation == kernel::Function::kGelu;
  const kernel::Linear forward{weights,
                               matrices.input(inputs, narrow.x),
                               matrices.room(outputs),
                               activation,
                               some_dropout(trial),
                               gelu ? matrices.room(outputs) : Matrix{},
                               matrices.given()};
  trial.kernels().run(forward);
  matrices.show(forward.y, narrow.y);

  // Rounding may take a result across a ReLU's kink, so the backward pass has a y of its own.
  const Matrix kept = gelu ? forward.slopes : matrices.input(outputs, narrow.y);
  const kernel::LinearBackward backward{weights,
                                        forward.x,
                                        kept,
                                        matrices.input(outputs, narrow.dy),
                                        matrices.room(inputs),
                                        trial.gradients(inputs * outputs),
                                        trial.gradients(outputs),
                                        activation,
                                        forward.noise,
                                        kept,
                                        matrices.given()};
  trial.kernels().run(backward);
  matrices.show(backward.dx, narrow.dx);
}

TEST_P(KernelTest, NarrowLinear) {
  if (!kernels()->keeps_narrow()) GTEST_SKIP() << "this back end keeps floats";
  constexpr std::array kActivations{kernel::Function::kIdentity, kernel::Function::kRelu,
                                    kernel::Function::kGelu};
  for (unsigned choice = 1; choice < 16; ++choice) {
    SCOPED_TRACE(choice);
    check({2, 9, 18}, kTwoRoundings,
          [&](Trial& trial) { narrow_linear(trial, choice, 16, 24, kActivations[choice % 3]); });
  }
  // Several bands of rows; and one row, which our own kernels multiply.
  for (const size_t rows : {70, 1})
    check({2, rows, 2 * rows}, kTwoRoundings,
          [](Trial& trial) { narrow_linear(trial, 15, 24, 32, kernel::Function::kRelu); });
}

TEST_P(KernelTest, NarrowLayerNorm) {
  if (!kernels()->keeps_narrow()) GTEST_SKIP() << "this back end keeps floats";
  constexpr size_t kWidth = 136;
  check({2, 19, 38}, kTwoRoundings, [](Trial& trial) {
    Narrowing matrices(trial, 15);
    const kernel::LayerNorm forward{trial.parameter(kWidth),      trial.parameter(kWidth),
                                    matrices.input(kWidth, true), matrices.room(kWidth),
                                    some_dropout(trial),          matrices.given()};
    const kernel::LayerNormBackward backward{forward.weight,
                                             trial.lane_rows(),
                                             forward.x,
                                             matrices.input(kWidth, true),
                                             matrices.room(kWidth),
                                             trial.gradients(kWidth),
                                             trial.gradients(kWidth),
                                             forward.noise,
                                             matrices.given()};
    trial.kernels().run(forward);
    trial.kernels().run(backward);
    matrices.show(forward.y, true);
    matrices.show(backward.dx, true);
  });
}

TEST_P(KernelTest, NarrowAttention) {
  if (!kernels()->keeps_narrow()) GTEST_SKIP() << "this back end keeps floats";
  // The heads of the last are not aligned.
  const std::vector<std::pair<unsigned, kernel::AttentionShape>> cases{
      {15, {70, 1, 72, true}}, {1 | 8, {20, 2, 16}}, {2 | 4, {20, 2, 16}}, {15, {9, 8, 3}}};
  for (const auto& each : cases) {
    kernel::AttentionShape shape = each.second;
    shape.precision = Precision::kBf16;
    check({2, shape.positions, 2 * shape.positions}, {30000}, [&](Trial& trial) {
      Narrowing matrices(trial, each.first);
      const kernel::Narrow& narrow = matrices.asked();
      const kernel::Attention forward{shape, matrices.input(3 * shape.width(), narrow.x),
                                      matrices.room(shape.width()), trial.output(shape.heads),
                                      matrices.given()};
      const kernel::AttentionBackward backward{shape,
                                               forward.qkv,
                                               forward.y,
                                               forward.log_sums,
                                               matrices.input(shape.width(), narrow.dy),
                                               matrices.room(3 * shape.width()),
                                               matrices.given()};
      trial.kernels().run(forward);
      trial.kernels().run(backward);
      matrices.show(forward.y, narrow.y);
      matrices.show(backward.dqkv, narrow.dx);
    });
  }
}

constexpr size_t kSequenceLength = 5;
constexpr size_t kSequenceDim = 16;

lockstep::Layer each(const char* name, std::int64_t width) {
  return {name, "linear", {}, {{"width", width}, {"each", true}}};
}

std::shared_ptr<const ModelGraph> sequence_model(const std::vector<lockstep::Layer>& layers) {
  return std::make_shared<ModelGraph>(
      build_model(layers, {.numbers = kSequenceLength * kSequenceDim, .positions = kSequenceLength},
                  {kernel::Objective::kSquared, {0}}, 7));
}

// A pre-norm block, and a tower that reads a whole sequence as one row.
std::shared_ptr<const ModelGraph> block_and_tower() {
  return sequence_model({each("in", kSequenceDim),
                         {"norm", "layer_norm"},
                         each("qkv", 3 * kSequenceDim),
                         {"attention", "attention", {}, {{"heads", 2}}},
                         each("out", kSequenceDim),
                         {"sum", "add", {"in", "out"}},
                         each("up", 32),
                         {"gelu", "gelu"},
                         {"dropout", "dropout", {}, {{"rate", 0.2}}},
                         {"flat", "linear", {}, {{"width", 40}}},
                         {"odd", "linear", {}, {{"width", 12}}},
                         {"score", "linear", {}, {{"width", 1}}}});
}

// The layers that have such a node in one pass, in the order that it runs.
std::string layers_with(const ModelGraph& model, const ir::Graph& graph, bool backward,
                        const std::function<bool(const ir::Node&)>& chosen) {
  std::string names;
  for (const ir::Node& node : graph.nodes()) {
    if (node.label.backward == backward && chosen(node))
      names.append(model.layers[node.label.layer].name).append(" ");
  }
  return names;
}

TEST(NarrowPlan, NarrowsOnlyWhatPassesBetweenProductsAttentionAndNorms) {
  const std::shared_ptr<const ModelGraph> model = block_and_tower();
  const ir::Plan plan = compile(*model, {.stores_bf16 = true});
  const auto writes_bf16 = [&](const ir::Node& node) {
    return node.outputs[0] != ir::kAbsent &&
           plan.graph.type(node.outputs[0]).element == ir::ElementType::kBFloat16;
  };
  EXPECT_EQ(layers_with(*model, plan.graph, false, writes_bf16), "norm qkv attention up flat ");
  EXPECT_EQ(layers_with(*model, plan.graph, true, writes_bf16), "odd flat out attention qkv ");
  EXPECT_LT(plan.lanes.floats, compile(*model, {}).lanes.floats);
}

// Of four lanes of three places, launched so many at a time.
Array<float> block_gradient(const std::shared_ptr<const ModelGraph>& graph,
                            const std::shared_ptr<Kernels>& kernels, Precision precision, size_t lanes) {
  constexpr size_t kPlaces = 12;
  Device& device = kernels->device();
  const auto random = [&](size_t count, float scale) {
    const auto values = Array<float>::filled(count, 0);
    for (size_t i = 0; i < count; ++i) values[i] = scale * ordinary(random_bits(count, i));
    return device.upload(values);
  };
  const Program program(graph, kernels, kPlaces / 4, Purpose::kTraining, precision);
  const Program::Weights weights = program.load(random(graph->weights.dense_size, 0.5F));
  const Array<float> numbers = random(kPlaces * kSequenceLength * kSequenceDim, 1);
  const Array<float> labels = random(kPlaces, 1);
  const auto losses = device.allocate<float>(kPlaces);
  const Feed feed{.samples = kPlaces,
                  .numbers = packed_matrix(numbers.data(), kPlaces, kSequenceLength * kSequenceDim),
                  .labels = labels.data(),
                  .losses = losses.data()};
  const Array<float> sum = program.gradient(weights, feed, 0, lanes);
  if (lanes == 2) add_into(*kernels, sum, program.gradient(weights, feed, 2, 2));
  return device.download(sum);
}

void expect_gradients_near(const ModelGraph& graph, const Array<float>& actual, const Array<float>& exact,
                           double share) {
  for (const Parameter& parameter : graph.weights.parameters) {
    double error = 0;
    double size = 0;
    for (size_t i = parameter.offset; i < parameter.offset + parameter.size; ++i) {
      error += std::pow(actual[i] - exact[i], 2);
      size += std::pow(exact[i], 2);
    }
    EXPECT_LT(std::sqrt(error / size), share) << parameter.name;
  }
}

TEST_P(KernelTest, ANarrowProgramFollowsTheReference) {
  if (!kernels()->keeps_narrow()) GTEST_SKIP() << "this back end keeps floats";
  const std::shared_ptr<const ModelGraph> graph = block_and_tower();
  const Array<float> narrow = block_gradient(graph, kernels(), Precision::kBf16, 4);
  EXPECT_TRUE(std::ranges::equal(narrow, block_gradient(graph, kernels(), Precision::kBf16, 2)));
  expect_gradients_near(*graph, narrow, block_gradient(graph, reference_kernels(), Precision::kFp32, 4),
                        0.03);
}

// Sums as gpt and the encoder have them, and then some that no kernel may take over.
std::shared_ptr<const ModelGraph> residual_blocks() {
  return sequence_model({each("in", kSequenceDim),
                         {"pre-norm", "layer_norm"},
                         each("dropped", kSequenceDim),
                         {"dropout", "dropout", {}, {{"rate", 0.2}}},
                         {"first", "add", {"in", "dropout"}},
                         each("mixed", kSequenceDim),
                         {"post-norm", "layer_norm"},
                         {"noise", "dropout", {}, {{"rate", 0.2}}},
                         {"second", "add", {"noise", "first"}},
                         each("rectified", kSequenceDim),
                         {"relu", "relu"},
                         {"third", "add", {"second", "relu"}},
                         {"read-twice", "layer_norm"},
                         {"fourth", "add", {"third", "read-twice"}},
                         each("one-of-three", kSequenceDim),
                         {"fifth", "add", {"fourth", "one-of-three", "read-twice"}},
                         {"flat", "linear", {}, {{"width", 12}}},
                         {"odd", "linear", {}, {{"width", 12}, {"bias", false}}},
                         {"sixth", "add", {"flat", "odd"}},
                         {"score", "linear", {}, {{"width", 1}}}});
}

TEST(ResidualPlan, LeavesASumToItsLaterTermIfNothingElseReadsThat) {
  const std::shared_ptr<const ModelGraph> model = residual_blocks();
  const ir::Graph graph = compile(*model, {.adds_residuals = true}).graph;
  const auto adds = [](const ir::Node& node) {
    const auto* linear = node.as<ir::Linear>();
    const auto* norm = node.as<ir::LayerNorm>();
    return (linear != nullptr && linear->adds_residual) || (norm != nullptr && norm->adds_residual) ||
           node.op->traits().in_place;
  };
  EXPECT_EQ(layers_with(*model, graph, false, adds), "dropped post-norm rectified one-of-three odd ");
  EXPECT_EQ(layers_with(*model, graph, true, adds), "read-twice pre-norm ");
}

TEST_P(KernelTest, AProgramThatAddsResidualsFollowsTheReference) {
  if (!kernels()->adds_residuals()) GTEST_SKIP() << "this back end has a kernel for each sum";
  const std::shared_ptr<const ModelGraph> graph = residual_blocks();
  const Array<float> fused = block_gradient(graph, kernels(), Precision::kFp32, 4);
  EXPECT_TRUE(std::ranges::equal(fused, block_gradient(graph, kernels(), Precision::kFp32, 2)));
  expect_gradients_near(*graph, fused, block_gradient(graph, reference_kernels(), Precision::kFp32, 4), 1e-4);

  // Here the products add too, and no gradient is copied before it is dropped out.
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    const Array<float> rounded = block_gradient(graph, kernels(), precision, 4);
    EXPECT_TRUE(std::ranges::equal(rounded, block_gradient(graph, kernels(), precision, 2)));
    expect_gradients_near(*graph, rounded, fused, precision == Precision::kTf32 ? 0.004 : 0.03);
  }
}

// Each layer reads the one before it, and some read an earlier one too.
std::vector<lockstep::Layer> random_chain(std::uint64_t seed) {
  std::vector<lockstep::Layer> layers{each("0", kSequenceDim)};
  for (size_t i = 1; i < 24; ++i) {
    const std::string name = std::to_string(i);
    const std::uint64_t random = random_bits(seed, i);
    const std::string earlier = std::to_string(i - 1 - random / 16 % std::min<size_t>(i, 5));
    const std::vector<lockstep::Layer> choices{each(name.c_str(), kSequenceDim),
                                               {name, "gelu"},
                                               {name, seed % 2 == 0 ? "gelu" : "relu"},
                                               {name, "tanh"},
                                               {name, "layer_norm"},
                                               {name, "dropout", {}, {{"rate", 0.2}}},
                                               {name, "add", {std::to_string(i - 1), earlier}}};
    constexpr std::array kOdds{0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 6, 6, 6};
    layers.push_back(choices[kOdds[random % kOdds.size()]]);
  }
  layers.push_back({"score", "linear", {}, {{"width", 1}}});
  return layers;
}

TEST_P(KernelTest, RandomChainsKeepTheirBitsInBf16WhenRecomputedOrLaunchedApart) {
  if (!kernels()->keeps_narrow()) GTEST_SKIP() << "this back end keeps floats";
  for (std::uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const auto graph = std::make_shared<ModelGraph>(*sequence_model(random_chain(seed)));
    const Array<float> plain = block_gradient(graph, kernels(), Precision::kBf16, 4);
    EXPECT_TRUE(std::ranges::equal(plain, block_gradient(graph, kernels(), Precision::kBf16, 2)));
    const Array<float> exact = block_gradient(graph, reference_kernels(), Precision::kFp32, 4);
    double errors = 0;
    for (size_t i = 0; i < exact.size(); ++i) errors += std::pow(plain[i] - exact[i], 2);
    // Only the odd seeds have ReLUs, across whose kinks rounding takes a few values.
    EXPECT_LT(std::sqrt(errors / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)),
              seed % 2 == 0 ? 0.1 : 1.0);
    graph->recomputes = true;
    EXPECT_TRUE(std::ranges::equal(plain, block_gradient(graph, kernels(), Precision::kBf16, 4)));
  }
}

}  // namespace
}  // namespace lockstep::testing
