// Seeded random models, held to finite differences and to their own definitions.

#include "tests/ops/model/bench.h"

namespace lockstep::testing {
namespace {

// Random layers, each of which reads any earlier ones, joined into one score. A layer that the shape rules
// refuse is left out. Comparisons read only what does not learn, so the loss has kinks but no jumps.
class RandomGraph {
 public:
  RandomGraph(unsigned seed, bool for_training) : random_(seed), for_training_(for_training) {
    add("numbers", {});
    add("embedding", {}, {{"dim", 2}});
    add("bag", {}, {{"dim", 2}, {"pairs", true}});
    for (size_t count = 4 + pick(14); count > 0; --count) {
      const size_t before = layers_.size();
      try {
        grow(pick(2) == 0 ? before - 1 : pick(before));
      } catch (const Error&) {
        layers_.resize(before);
        shapes_.resize(before);
      }
    }
  }

  // With the layers that join all that is unread.
  Layers layers() const {
    Layers layers = layers_;
    Layer joined{"joined", "concat"};
    for (const Layer& layer : layers_) {
      const auto reads_it = [&](const Layer& other) {
        return std::ranges::count(other.inputs, layer.name) > 0;
      };
      if (std::ranges::none_of(layers_, reads_it)) joined.inputs.push_back(layer.name);
    }
    layers.insert(layers.end(), {joined, {"score", "linear", {}, {{"width", 1}}}});
    return layers;
  }

 private:
  static constexpr size_t kNumbersLayer = 0;

  size_t pick(size_t count) { return random_() % count; }
  const char* one_of(std::initializer_list<const char*> ops) { return ops.begin()[pick(ops.size())]; }
  static LayerSetting whole(size_t count) { return static_cast<std::int64_t>(count); }
  static LayerSetting counts(const ir::Shape& shape) { return Counts(shape.begin(), shape.end()); }
  size_t width(size_t x) const { return ir::count_of(shapes_[x]); }
  size_t any() { return pick(layers_.size()); }

  size_t add(const char* op, const std::vector<size_t>& inputs, Settings settings = {}) {
    Layer layer{op + std::to_string(layers_.size()), op, {}, std::move(settings)};
    for (const size_t input : inputs) layer.inputs.push_back(layers_[input].name);
    layers_.push_back(layer);
    shapes_.push_back(model_of(layers()).layers[layers_.size() - 1].shape);
    if (width(layers_.size() - 1) > 100) throw failure("it is too wide to be checked quickly");
    return layers_.size() - 1;
  }

  // A value of this shape: a weight, or one that each sample computes.
  size_t learnt(const ir::Shape& shape) {
    if (pick(2) == 0) return add("weight", {}, {{"shape", counts(shape)}});
    return add("reshape", {add("linear", {any()}, {{"width", whole(ir::count_of(shape))}})},
               {{"shape", counts(shape)}});
  }

  size_t positive(size_t x) { return add("add", {add("sigmoid", {x})}, {{"value", 0.5}}); }

  size_t fused(size_t x) {
    switch (pick(8)) {
      case 0:
        return add(one_of({"relu", "gelu", "swiglu"}), {add("linear", {x}, {{"width", 4}})});
      case 1:
        return add("dropout", {x}, {{"rate", for_training_ ? 0.25 : 0}});
      case 2:
        return add(one_of({"pairs", "dots", "sum", "mean", "max"}), {add("vectors", {x}, {{"dim", 2}})});
      case 3:
        return add("linear", {x}, {{"width", 8}, {"each", true}});
      case 4:
        return add("layer_norm", {add("linear", {x}, {{"width", 8}, {"each", true}})});
      case 5: {
        const size_t first = add("linear", {x}, {{"width", whole(width(x))}});
        return add("linear", {add("tanh", {first})},
                   {{"width", whole(width(x))}, {"tie", layers_[first].name}});
      }
      case 6:
        return add("bias", {x});
      default:
        const size_t qkv = add("linear", {x}, {{"width", 6}, {"each", true}});
        return add("attention", {qkv},
                   {{"heads", whole(1 + pick(2))},
                    {"causal", pick(2) == 0},
                    {"dropout", pick(2) == 0 && for_training_ ? 0.25 : 0}});
    }
  }

  size_t elementwise(size_t x) {
    ir::Shape stretched = shapes_[x];
    for (size_t& extent : stretched) extent = pick(2) == 0 ? 1 : extent;
    switch (pick(7)) {
      case 0:
        return add(one_of({"relu", "tanh", "sigmoid", "gelu"}), {x});
      case 1:
        return add(one_of({"exp", "log", "sqrt", "rsqrt"}), {positive(x)});
      case 2:
        return add("divide", {x, positive(learnt(stretched))});
      case 3:
        return add("add", {x, pick(2) == 0 ? any() : learnt(shapes_[x]), x});
      case 4: {
        const size_t first = add("slice", {kNumbersLayer}, {{"width", 1}});
        const size_t condition = add(one_of({"less", "greater_equal"}), {first}, {{"value", 0}});
        return add("where", {condition, x, learnt(stretched)});
      }
      default:
        const size_t other = pick(2) == 0 ? any() : learnt(stretched);
        return add(one_of({"add", "subtract", "multiply", "minimum", "maximum"}), {other, x});
    }
  }

  size_t rearranged(size_t x) {
    const ir::Shape shape = shapes_[x];
    const size_t axis = pick(shape.size());
    const bool flat = pick(2) == 0;
    const size_t length = flat ? width(x) : shape[axis];
    const size_t part = 1 + pick(length);
    Settings along = flat ? Settings() : Settings{{"axis", whole(axis)}};
    switch (pick(7)) {
      case 0:
        along.insert({{"from", whole(pick(length - part + 1))}, {"width", whole(part)}});
        return add("slice", {x}, along);
      case 1:
        return add("concat", {flat ? any() : learnt(shape), x}, along);
      case 2:
        return add("concat", std::vector(1 + pick(2), x), along);
      case 3:
        return add("transpose", {x}, {{"order", counts(shuffled(shape.size()))}});
      case 4:
        return add(one_of({"sum", "mean", "max"}), {x}, {{"axis", whole(axis)}, {"keep", flat}});
      case 5:
        return add(one_of({"softmax", "log_softmax"}), {x}, {{"axis", whole(axis)}});
      default:
        const size_t ids = flat ? add("range", {}, {{"count", 2}})
                                : add("integer", {add("multiply", {kNumbersLayer}, {{"value", 3}})});
        return add("gather", {x, ids}, {{"axis", whole(axis)}});
    }
  }

  std::vector<size_t> shuffled(size_t count) {
    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < count; ++i) std::swap(order[i], order[pick(i + 1)]);
    return order;
  }

  // Each of x's dimensions is a batch, rows or the depth, and the other side may bring columns.
  size_t product(size_t x) {
    if (pick(4) == 0) return add("matmul", {x, learnt({2, shapes_[x].back(), 1 + pick(3)})});
    std::string own;
    std::string other = "z";
    std::string result = "z";
    for (size_t dim = 0; dim < shapes_[x].size(); ++dim) {
      own += static_cast<char>('a' + dim);
      const size_t role = pick(3);
      if (role != 0) other.insert(pick(other.size() + 1), 1, own.back());
      if (role != 1) result.insert(pick(result.size() + 1), 1, own.back());
    }
    ir::Shape shape;
    for (const char letter : other) shape.push_back(letter == 'z' ? 1 + pick(3) : shapes_[x][letter - 'a']);
    const size_t y = learnt(shape);
    if (pick(2) == 0) return add("einsum", {x, y}, {{"formula", own + "," + other + "->" + result}});
    return add("einsum", {y, x}, {{"formula", other + "," + own + "->" + result}});
  }

  size_t grow(size_t x) {
    const size_t choice = pick(16);
    if (choice < 5) return fused(x);
    if (choice < 9) return elementwise(x);
    if (choice < 13) return rearranged(x);
    if (choice < 15) return product(x);
    return for_training_ ? add("loss", {add("sigmoid", {x})}, {{"weight", 0.5}}) : learnt({2, 3});
  }

  std::mt19937 random_;
  bool for_training_;
  Layers layers_;
  std::vector<ir::Shape> shapes_;
};

// The same for every back end.
const std::vector<Layers>& random_graphs(bool for_training) {
  const auto make = [](bool training, unsigned count) {
    std::vector<Layers> graphs;
    graphs.reserve(count);
    for (unsigned seed = 0; seed < count; ++seed) graphs.push_back(RandomGraph(seed, training).layers());
    return graphs;
  };
  static const std::array<std::vector<Layers>, 2> graphs{make(false, 100), make(true, 200)};
  return graphs.at(for_training ? 1 : 0);
}

void expect_near(const Floats& actual, const Floats& expected) {
  float largest = 1;
  for (const float value : expected) largest = std::max(largest, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], 1e-4 * largest) << "at " << i;
}

void expect_definition(const ModelGraph& model, const std::shared_ptr<Kernels>& kernels, Objective objective,
                       Cut cut) {
  Bench fused(model, kernels, objective, cut);
  Bench unfused(decomposed(model), kernels, objective, cut);
  EXPECT_GT(unfused.stage().steps.size(), fused.stage().steps.size());
  expect_near(fused.gradient(), unfused.gradient());
  expect_near(fused.losses(), unfused.losses());
  for (size_t table = 0; table < fused.tables(); ++table)
    expect_near(fused.id_gradients(table), unfused.id_gradients(table));
}

TEST_P(ProgramTest, RandomGraphsMatchFiniteDifferences) {
  // The CUDA kernels are slow on the host, and the next test holds them to their definitions on all graphs.
  const size_t count = GetParam() == "cuda_on_host" ? 10 : 100;
  for (size_t seed = 0; seed < count && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Bench(random_graphs(true)[seed], kernels_, Objective::kLogistic).expect_finite_differences(3);
  }
}

TEST_P(ProgramTest, RandomGraphsMatchTheirUnfusedPlans) {
  for (size_t seed = 0; seed < random_graphs(true).size() && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Objective objective = seed % 2 == 0 ? Objective::kLogistic : Objective::kSquared;
    expect_definition(model_of(random_graphs(true)[seed], objective), kernels_, objective, {});
  }
}

TEST_P(ProgramTest, ATextModelMatchesItsUnfusedPlan) {
  const Cut cut{4, 2, 5, 5};
  const Settings head{{"width", 3}, {"each", true}, {"tie", "tokens"}};
  const Layers layers{{"tokens", "tokens", {}, {{"dim", 8}}}, {"dropped", "dropout", {}, {{"rate", 0.2}}},
                      {"early", "linear", {}, head},          {"helper", "task_loss"},
                      {"norm", "layer_norm", {"dropped"}},    {"head", "linear", {}, head}};
  expect_definition(model_of(layers, Objective::kSoftmax, cut), kernels_, Objective::kSoftmax, cut);
}

// Training keeps values for the backward pass, while prediction reuses a value's memory as soon as it can.
TEST_P(ProgramTest, RandomGraphsPredictWhatTheyTrainOn) {
  for (size_t seed = 0; seed < random_graphs(false).size() && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Bench bench(random_graphs(false)[seed], kernels_);
    bench.gradient();
    expect_near(bench.predicted_squared_errors(), bench.losses());
  }
}

TEST_P(ProgramTest, RandomGraphsHaveTheSameBitsStreamedAndRecomputed) {
  for (size_t seed = 0; seed < (GetParam() == "cpu" ? 200 : 30) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ModelGraph model = model_of(random_graphs(true)[seed]);
    Bench plain(model, kernels_, Objective::kSquared, {});
    const Floats expected = plain.gradient();
    for (const auto& [streams, recomputes] : {std::pair(true, false), {false, true}, {true, true}}) {
      model.streams = streams;
      model.recomputes = recomputes;
      Bench bench(model, kernels_, Objective::kSquared, {});
      EXPECT_EQ(bench.gradient(), expected) << streams << recomputes;
      EXPECT_EQ(bench.id_gradients(0), plain.id_gradients(0));
      EXPECT_EQ(bench.predict(1), plain.predict(1));
    }
  }
}

TEST_P(ProgramTest, RandomGraphsHaveTheSameBitsHoweverTheirLanesAreLaunched) {
  for (size_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Bench bench(random_graphs(true)[seed], kernels_, Objective::kLogistic, {2, 5, 8});
    Floats sum = bench.gradient(0, 1);
    std::ranges::transform(sum, bench.gradient(1, 1), sum.begin(), std::plus());
    EXPECT_EQ(bench.gradient(), sum) << "seed " << seed;
  }
}

}  // namespace
}  // namespace lockstep::testing
