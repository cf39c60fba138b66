#include "ops/graph/program.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "devices/thread_pool.h"

namespace lockstep {
namespace {

using kernel::Objective;
using std::size_t;
using Layers = std::vector<Layer>;
using Floats = std::vector<float>;

constexpr size_t kNumbers = 3;
constexpr size_t kTableRows = 5;
constexpr float kGradientScale = 0.5F;

// By default one lane is short and one is all padding.
struct Cut {
  size_t lanes = 4;
  size_t lane_rows = 4;
  size_t samples = 10;
  size_t text = 0;  // Unless it is 0, a sample is this many of three tokens, each with a label.
  size_t bags = 0;  // So many of the three categories are columns of bags.

  size_t numbers() const { return text > 0 ? text : kNumbers; }
  size_t positions() const { return std::max<size_t>(text, 1); }
};

// A graph with random weights, and one random batch for it.
class Bench {
 public:
  Bench(const Layers& layers, const std::shared_ptr<Kernels>& kernels,
        Objective objective = Objective::kSquared, Cut cut = {})
      : graph_(std::make_shared<Graph>(build_graph(
            layers, {cut.numbers(), {"a", "b", "c"}, true, cut.positions(), cut.text > 0 ? 3U : 0U, cut.bags},
            {objective, Floats(objective == Objective::kSoftmax ? 3 : 1), cut.positions()}, 7))),
        kernels_(kernels),
        program_(graph_, kernels, cut.lane_rows, Purpose::kTraining),
        cut_(cut),
        numbers_(random_floats(cut.lanes * cut.lane_rows * cut.numbers())),
        losses_(cut.samples),
        dense_(graph_->weights.dense_size) {
    for (size_t sample = 0; sample < cut.samples; ++sample) {
      for (size_t i = 0; i < cut.positions(); ++i)
        labels_.push_back(static_cast<float>(random_() % (objective == Objective::kLogistic ? 2 : 3)));
      offsets_.push_back(offsets_.back() + random_() % 4);
    }
    if (cut.text > 0) std::ranges::generate(numbers_, [&] { return static_cast<float>(random_() % 3); });
    values_ = random_floats(offsets_.back());
    for (const Parameter& parameter : graph_->weights.parameters) {
      const float scale = 1.5F / std::sqrt(static_cast<float>(parameter.shape.back()));
      std::ranges::copy(random_floats(parameter.size, scale), &dense_[parameter.offset]);
    }
    for (const TableSpec& spec : graph_->weights.tables) {
      const size_t columns = graph_->weights.sources[spec.source].size();
      std::vector<std::uint32_t> cells{0};
      for (size_t cell = 0; cell < columns * cut.samples; ++cell) {
        const size_t column = graph_->weights.sources[spec.source][cell % columns];
        cells.push_back(cells.back() + (column < 3 && column + cut.bags >= 3 ? random_() % 5 : 1));
      }
      std::vector<std::uint32_t> index(columns > 0 ? cells.back() : values_.size());
      std::ranges::generate(index, [&] { return random_() % kTableRows; });
      tables_.push_back({spec.width, random_floats(kTableRows * spec.width), index,
                         Floats(index.size() * spec.width), cells,
                         random_floats(cut.bags > 0 ? index.size() : 0)});
    }
  }

  size_t nodes() const { return graph_->nodes.size(); }
  size_t waves() const { return make_plan(*graph_, Purpose::kTraining).waves.size(); }
  const Floats& losses() const { return losses_; }
  const Floats& id_gradients(size_t table) const { return tables_[table].gradients; }

  Floats gradient(size_t first, size_t lanes, const Program::Finished& finished = {}) {
    const Array<float> sum =
        program_.gradient(program_.load(Array<float>::copy_of(dense_)), feed(), first, lanes, finished);
    return {sum.begin(), sum.end()};
  }
  Floats gradient() { return gradient(0, cut_.lanes); }

  // Of each sample, from the plan for prediction.
  Floats predicted_squared_errors() {
    const Program program(graph_, kernels_, cut_.samples, Purpose::kPrediction);
    Floats errors(cut_.samples);
    program.predict(program.load(Array<float>::copy_of(dense_)), feed(),
                    packed_matrix(errors.data(), errors.size(), 1));
    for (size_t i = 0; i < errors.size(); ++i)
      errors[i] = (errors[i] - labels_[i]) * (errors[i] - labels_[i]);
    return errors;
  }

  // Checks up to about `most` weights of each parameter and table.
  void expect_finite_differences(size_t most = 1000) {
    const Floats dense = gradient();
    const std::vector<TableState> tables = tables_;
    const double loss = total_loss();
    for (const Parameter& parameter : graph_->weights.parameters) {
      SCOPED_TRACE(parameter.name);
      const size_t end = parameter.offset + parameter.size;
      for (size_t i = parameter.offset; i < end; i += ceil_div(parameter.size, most))
        expect_slope(dense_[i], dense[i], loss);
      for (size_t i = end; i % kDenseBlock != 0; ++i) ASSERT_EQ(dense[i], 0) << "in the gap";
    }
    for (size_t t = 0; t < tables.size(); ++t) {
      SCOPED_TRACE(graph_->weights.tables[t].name);
      const TableState& table = tables[t];
      std::vector<double> sums(table.rows.size());
      for (size_t i = 0; i < table.gradients.size(); ++i)
        sums[table.index[i / table.width] * table.width + i % table.width] += table.gradients[i];
      for (size_t i = 0; i < sums.size(); i += ceil_div(sums.size(), most))
        expect_slope(tables_[t].rows[i], sums[i], loss);
    }
  }

 private:
  struct TableState {
    size_t width = 0;
    Floats rows;
    std::vector<std::uint32_t> index;
    Floats gradients;
    std::vector<std::uint32_t> cells;
    Floats weights;
  };

  Floats random_floats(size_t count, float scale = 1) {
    Floats floats(count);
    for (float& value : floats) value = scale * (static_cast<float>(random_() % 65536) / 32768 - 1);
    return floats;
  }

  Feed feed() {
    Feed feed{.samples = cut_.samples,
              .numbers = packed_matrix(numbers_.data(), numbers_.size() / cut_.numbers(), cut_.numbers()),
              .entries = values_.size(),
              .entry_offsets = offsets_.data(),
              .entry_values = values_.data(),
              .step = 11,
              .labels = labels_.data(),
              .gradient_scale = kGradientScale,
              .losses = losses_.data()};
    for (TableState& table : tables_) {
      feed.bags.push_back({table.index.size(), table.cells.data(), table.weights.data()});
      feed.tables.push_back({packed_matrix(table.rows.data(), kTableRows, table.width), table.index.data(),
                             table.gradients.data()});
    }
    return feed;
  }

  double total_loss() const { return kGradientScale * std::reduce(losses_.begin(), losses_.end(), 0.0); }

  // A slope lies between the differences to either side, even next to a ReLU's kink.
  void expect_slope(float& weight, double slope, double loss) {
    constexpr float kStep = 1.0F / 1024;
    const float original = weight;
    const auto difference = [&](float step) {
      weight = original + step;
      gradient();
      weight = original;
      return (total_loss() - loss) / step;
    };
    const double left = difference(-kStep);
    const double right = difference(kStep);
    EXPECT_NEAR(slope, std::clamp(slope, std::min(left, right), std::max(left, right)),
                2e-3 * std::abs(slope) + 3e-7 * loss / kStep);
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<Kernels> kernels_;
  Program program_;
  Cut cut_;
  Floats numbers_;
  Floats labels_;
  Floats losses_;
  std::vector<std::uint32_t> offsets_{0};
  Floats values_;
  Floats dense_;
  std::vector<TableState> tables_;
};

// Random layers, each of which reads any earlier ones, joined into one score.
class RandomGraph {
 public:
  RandomGraph(unsigned seed, double dropout) : random_(seed), dropout_(dropout) {
    add("numbers", {}, kNumbers);
    add("embedding", {}, 6, {{"dim", 2}});
    add("bag", {}, 4, {{"dim", 2}, {"pairs", true}});
    for (size_t count = 4 + pick(16); count > 0; --count) grow();
    std::vector<size_t> unread;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!read_[i]) unread.push_back(i);
    }
    add("linear", {add("concat", unread, 0)}, 1, {{"width", 1}});
  }

  const Layers& layers() const { return layers_; }

 private:
  size_t pick(size_t count) { return random_() % count; }
  static LayerSetting whole(size_t count) { return static_cast<std::int64_t>(count); }

  size_t add(const char* op, const std::vector<size_t>& inputs, size_t width,
             std::map<std::string, LayerSetting> settings = {}) {
    Layer layer{op + std::to_string(layers_.size()), op, {}, std::move(settings)};
    for (const size_t input : inputs) {
      layer.inputs.push_back(layers_[input].name);
      read_[input] = true;
    }
    layers_.push_back(layer);
    widths_.push_back(width);
    read_.push_back(false);
    return layers_.size() - 1;
  }

  // The input may be a part of a concat, and the result may become one.
  size_t sequence(size_t x) {
    const size_t positions = widths_[x];
    size_t y = add("linear", {add("vectors", {x}, 2 * positions, {{"dim", 2}})}, 6 * positions,
                   {{"width", 6}, {"each", true}});
    y = add("attention", {y}, 2 * positions, {{"heads", whole(1 + pick(2))}, {"causal", pick(2) == 0}});
    return pick(2) == 0 ? y : add(pick(2) == 0 ? "mean" : "max", {y}, 2);
  }

  size_t grow() {
    const size_t x = pick(2) == 0 ? layers_.size() - 1 : pick(layers_.size());
    const size_t width = widths_[x];
    const size_t part = 1 + pick(std::min<size_t>(width, 6));
    size_t other = pick(layers_.size());
    switch (width > 40 ? 0 : pick(12)) {
      case 0:
        return add("slice", {x}, part, {{"from", whole(pick(width - part + 1))}, {"width", whole(part)}});
      case 1:
        return add("relu", {add("linear", {x}, 4, {{"width", 4}})}, 4);
      case 2:
        return add("dropout", {x}, width, {{"rate", dropout_}});
      case 3:
        return add(std::array{"relu", "tanh", "sigmoid", "bias", "gelu"}[pick(5)], {x}, width);
      case 4:
      case 5:
        while (widths_[other] != width) other = pick(layers_.size());
        return pick(2) == 0 ? add("add", {x, other, x}, width) : add("multiply", {other, x}, width);
      case 6:
        return add(width > 1 ? "pairs" : "sum", {add("vectors", {x}, 2 * width, {{"dim", 2}})}, 2);
      case 7:
        return add("concat", {x}, width);
      case 8:
        return sequence(x);
      case 9:
        return add("linear", {add("concat", {1, 2}, 10)}, 15, {{"width", 3}, {"each", true}});
      default:
        return add("concat", {other, x}, width + widths_[other]);
    }
  }

  std::mt19937 random_;
  double dropout_;
  Layers layers_;
  std::vector<size_t> widths_;
  std::vector<bool> read_;
};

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

class ProgramTest : public ::testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<Kernels> kernels_ = GetParam() == "cpu" ? cpu_kernels() : reference_kernels();
};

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

TEST_P(ProgramTest, GradientOfRandomGraphs) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Bench(RandomGraph(seed, 0.25).layers(), kernels_, Objective::kLogistic).expect_finite_differences(5);
  }
}

// Training keeps every value, while prediction reuses a value's memory as soon as it can.
TEST_P(ProgramTest, RandomGraphsPredictWhatTheyTrainOn) {
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    Bench bench(RandomGraph(seed, 0).layers(), kernels_);
    bench.gradient();
    const Floats errors = bench.predicted_squared_errors();
    for (size_t i = 0; i < errors.size(); ++i)
      EXPECT_NEAR(errors[i], bench.losses()[i], 1e-4 * (1 + errors[i])) << "seed " << seed;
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
  ASSERT_EQ(unfused.nodes(), fused.nodes() + 3);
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
  ASSERT_EQ(unfused.nodes(), fused.nodes() + 8);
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
  EXPECT_LT(bench.waves(), bench.nodes());
  EXPECT_EQ(Bench(tower(96), kernels_).waves(), Bench(tower(96), kernels_).nodes());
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

INSTANTIATE_TEST_SUITE_P(, ProgramTest, ::testing::Values("reference", "cpu"),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace lockstep
