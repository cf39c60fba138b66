#include <utility>
#include <vector>

#include "ops/primitives/matrices.h"
#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

using kernel::Function;
using kernel::Objective;
using kernel::Pooling;
using std::size_t;
using Sizes = std::vector<std::pair<size_t, size_t>>;

constexpr std::array<size_t, 4> kWidths{1, 7, 32, 101};
constexpr std::array kFunctions{Function::kIdentity, Function::kRelu, Function::kSigmoid,
                                Function::kTanh,     Function::kGelu, Function::kExactGelu};
constexpr size_t kGatherRows = 37;

kernel::Noise noise(const Trial& trial, std::uint32_t threshold = 16384) {
  return {.key = 0x0123456789ABCDEF,
          .step = 0x500000007,
          .first_place = static_cast<std::uint32_t>(1000 + trial.first_row()),
          .threshold = threshold,
          .keep_scale = threshold == 0 ? 1 : 4.0F / 3};
}

struct Layer {
  size_t inputs = 0;
  size_t outputs = 0;
  bool bias = true;
  bool relu = true;
  bool dropout = true;
  bool input_gradient = true;
  bool hinted = false;  // The kernels are told that x and y have many zeros, and they do.
  bool gelu = false;
  Precision precision = Precision::kFp32;
  Values weights = ordinary;
  bool exact = false;
  bool streamed = false;

  Function activation() const {
    if (gelu) return exact ? Function::kExactGelu : Function::kGelu;
    return relu ? Function::kRelu : Function::kIdentity;
  }
};

// Every combination of options on small shapes, and all of them on a larger one.
std::vector<Layer> layers() {
  std::vector<Layer> all{{131, 67}, {.inputs = 19, .outputs = 21, .streamed = true}};
  for (const auto& [inputs, outputs] : Sizes{{1, 1}, {1, 9}, {19, 1}, {13, 5}, {32, 16}}) {
    all.push_back({inputs, outputs});
    all.push_back({inputs, outputs, false, true, false, false});
    all.push_back({inputs, outputs, true, false, false, false});
    all.push_back({inputs, outputs, false, false, false, true});
    all.push_back({inputs, outputs, true, false});
    all.push_back({.inputs = inputs, .outputs = outputs, .dropout = inputs > 13, .gelu = true});
    all.push_back({.inputs = inputs, .outputs = outputs, .gelu = true, .exact = true});
  }
  return all;
}

kernel::LinearWeights pack(Trial& trial, const Layer& layer) {
  kernel::LinearShape shape{trial.lane_rows(),    layer.inputs, layer.outputs,
                            layer.input_gradient, layer.hinted, layer.hinted && layer.relu,
                            layer.precision};
  shape.streamed_weights = layer.streamed;
  const kernel::LinearWeights weights{shape, trial.parameter(layer.inputs * layer.outputs, layer.weights),
                                      layer.bias ? trial.parameter(layer.outputs) : nullptr,
                                      trial.scratch(trial.kernels().packed_bytes(shape))};
  trial.kernels().run(kernel::PackWeights{weights});
  return weights;
}

// As after a ReLU, but with runs of rows that are all zero, and of rows that have no zero.
Matrix rectified(Trial& trial, size_t width, const Values& values = ordinary) {
  const Matrix x = trial.input(width, [&](std::uint64_t bits) { return std::max(values(bits), 0.0F); });
  const Matrix full = trial.input(width, [](std::uint64_t bits) { return 0.6F + 0.4F * ordinary(bits); });
  for (size_t row = 0; row < x.rows; ++row) {
    const size_t place = (trial.first_row() + row) % 23;
    const Matrix one = x.row_range(row, row + 1);
    if (place < 4) ir::clear(trial.kernels(), one);
    if (place >= 8 && place < 12)
      trial.kernels().run(kernel::Map{Function::kIdentity, full.row_range(row, row + 1), one});
  }
  return x;
}

Scenario forward(const Layer& layer, const Values& values = ordinary) {
  return [=](Trial& trial) {
    trial.kernels().run(kernel::Linear{
        pack(trial, layer),
        layer.hinted ? rectified(trial, layer.inputs, values) : trial.input(layer.inputs, values),
        trial.output(layer.outputs), layer.activation(), layer.dropout ? noise(trial) : kernel::Noise{},
        layer.gelu ? trial.output(layer.outputs) : Matrix{}});
  };
}

Scenario backward(const Layer& layer, const Values& slopes = ordinary, const Values& inputs = ordinary) {
  return [=](Trial& trial) {
    trial.kernels().run(kernel::LinearBackward{
        .weights = pack(trial, layer),
        .x = layer.hinted ? rectified(trial, layer.inputs, inputs) : trial.input(layer.inputs),
        .y =
            layer.hinted ? rectified(trial, layer.outputs) : trial.input(layer.outputs, sprinkled({0.0F}, 3)),
        .dy = trial.input(layer.outputs, slopes),
        .dx = layer.input_gradient ? trial.output(layer.inputs) : Matrix{},
        .dweight = trial.gradients(layer.inputs * layer.outputs),
        .dbias = layer.bias ? trial.gradients(layer.outputs) : kernel::LaneGradients{},
        .activation = layer.activation(),
        .noise = layer.dropout ? noise(trial) : kernel::Noise{},
        .slopes = layer.gelu ? trial.input(layer.outputs) : Matrix{}});
  };
}

TEST_P(KernelTest, Linear) {
  for (const Layer& layer : layers()) check(forward(layer));
}

TEST_P(KernelTest, LinearBackward) {
  for (const Layer& layer : layers()) check(backward(layer));
}

TEST_P(KernelTest, LinearBackwardAddsToAnEarlierGradient) {
  check([](Trial& trial) {
    kernel::LinearBackward args{.weights = pack(trial, {19, 35, false}),
                                .x = trial.input(19),
                                .dy = trial.input(35, scattered),
                                .dx = trial.output(19),
                                .dweight = trial.gradients(size_t{19} * 35)};
    trial.kernels().run(args);
    args.x = trial.input(19, scattered);
    args.adds_to_dweight = true;
    trial.kernels().run(args);
  });
}

TEST_P(KernelTest, LinearOnWeightsThatAreNotPacked) {
  for (const auto& [inputs, outputs] : Sizes{{3, 5}, {514, 37}, {260, 520}}) {
    for (const Batch& batch : {kOnce, Batch{1, 7, 7}}) {
      check(batch, [inputs = inputs, outputs = outputs](Trial& trial) {
        const kernel::LinearWeights weights{{trial.lane_rows(), inputs, outputs},
                                            trial.parameter(inputs * outputs, scattered),
                                            trial.parameter(outputs)};
        trial.kernels().run(kernel::Linear{weights, trial.input(inputs), trial.output(outputs),
                                           inputs > 300 ? Function::kRelu : Function::kIdentity});
      });
    }
  }
}

// The reference rounds the factors too, so this is as strict as in fp32.
TEST_P(KernelTest, LinearInBf16) {
  if (!has(Precision::kBf16)) GTEST_SKIP() << "this processor has no bf16 products";
  std::vector<Layer> cases{{131, 67},
                           {1, 1},
                           {19, 1},
                           {13, 40, false, false},
                           {.inputs = 97, .outputs = 99, .hinted = true},
                           {.inputs = 32, .outputs = 270, .gelu = true},
                           {.inputs = 131, .outputs = 140, .streamed = true}};
  for (Layer& layer : cases) {
    layer.precision = Precision::kBf16;
    check({4, 7, 17}, {layer.inputs + 1}, forward(layer, sprinkled({kNan}, 2000)));
    check({4, 7, 17}, {layer.outputs + 7}, backward(layer));
  }
  const Layer on_long_lanes{.inputs = 24, .outputs = 17, .precision = Precision::kBf16};
  check({2, 531, 1062}, {25}, forward(on_long_lanes));
  check({2, 531, 1062}, {550}, backward(on_long_lanes));
}

TEST_P(KernelTest, LinearInTf32) {
  if (!has(Precision::kTf32)) GTEST_SKIP() << "this processor has no tf32 products";
  for (Layer layer : {Layer{131, 67}, Layer{19, 1}, Layer{13, 5}, Layer{32, 16}}) {
    layer.precision = Precision::kTf32;
    check({4, 7, 17}, {layer.inputs + 1}, forward(layer, sprinkled({kNan}, 2000)));
    check({4, 7, 17}, {layer.outputs + 7}, backward(layer));
  }
}

TEST_P(KernelTest, LinearKeepsNanThroughItsRelu) { check(forward({13, 21}, sprinkled({kNan}, 40))); }

TEST_P(KernelTest, LinearOnLongLanesWideLayersAndManyLanes) {
  const std::vector<std::pair<Batch, Layer>> cases{
      {{2, 1031, 2062}, {24, 17}},
      {{2, 9, 18}, {530, 270}},
      {{1, 131, 131}, {.inputs = 260, .outputs = 272, .gelu = true}},
      {{1, 5, 5}, {9, 1100}},
      {{64, 8, 512}, {16, 24}}};
  for (const auto& [batch, layer] : cases) {
    check(batch, forward(layer));
    check(batch, backward(layer));
  }
}

struct SparseProduct {
  Batch batch;
  size_t depth = 0;
  size_t width = 0;
};

// Around the CPU's thresholds, and its blocks and slices of depth, spans, strips and tasks.
constexpr std::array<SparseProduct, 10> kSparseProducts{{{{3, 16, 48}, 16, 96},
                                                         {{2, 17, 34}, 63, 97},
                                                         {{2, 15, 30}, 15, 96},
                                                         {{1, 17, 17}, 65, 367},
                                                         {{1, 16, 16}, 300, 513},
                                                         {{1, 130, 130}, 270, 264},
                                                         {{2, 257, 514}, 16, 97},
                                                         {{1, 600, 600}, 20, 96},
                                                         {{1, 1, 1}, 64, 128},
                                                         {{0, 16, 0}, 16, 96}}};

TEST_P(KernelTest, LinearOfRectifiedInput) {
  for (const auto& [batch, depth, width] : kSparseProducts) {
    check(batch, forward({.inputs = depth, .outputs = width, .hinted = true}));
    check(batch, forward({depth, width, false, false, false, false, true}));
  }
}

TEST_P(KernelTest, LinearBackwardOfRectifiedOutput) {
  for (const auto& [batch, depth, width] : kSparseProducts) {
    check(batch, backward({.inputs = width, .outputs = depth, .hinted = true}));
    check(batch, backward({width, depth, false, true, false, false, true}));
  }
  check({2, 17, 34},
        backward({.inputs = 97, .outputs = 99, .relu = false, .dropout = false, .hinted = true}));
}

TEST_P(KernelTest, SkippingZerosDoesNotSkipNan) {
  const Layer layer{.inputs = 97, .outputs = 99, .hinted = true};
  check({2, 33, 66}, forward(layer, sprinkled({kNan}, 300)));
  check({2, 33, 66}, backward(layer, sprinkled({kNan}, 300)));
}

// A zero times an infinity is a NaN.
TEST_P(KernelTest, SkippingZerosHeedsARightSideThatIsNotFinite) {
  const Values rarely_infinite = sprinkled({kInfinity, -kInfinity, kNan}, 5000);
  for (const size_t rows : {33, 130}) {
    const Layer layer{
        .inputs = 136, .outputs = 144, .dropout = false, .hinted = true, .weights = rarely_infinite};
    check({1, rows, rows}, forward(layer));
    check({1, rows, rows}, backward(layer, ordinary, rarely_infinite));
  }
}

// Products that underflow make a chain -0, which a later zero term would turn into +0.
TEST_P(KernelTest, SkippingZerosKeepsTheSignOfZero) {
  const Values tiny = [](std::uint64_t random) { return 1e-30F * ordinary(random); };
  for (const bool bias : {false, true}) {
    const Layer layer{.inputs = 136,
                      .outputs = 144,
                      .bias = bias,
                      .relu = false,
                      .dropout = false,
                      .hinted = true,
                      .weights = tiny};
    check({1, 23, 23}, forward(layer, tiny));
  }
}

// Each is one fused multiply-add whose exact result lies just off the middle between two floats, where
// rounding to a double first would end on the wrong side.
TEST_P(KernelTest, AMultiplyAddRoundsOnce) {
  const std::vector<float> a{1, 0x1.000002p0F, 1, -0x1.000002p0F};
  const std::vector<float> b{0x1.000002p0F, 0x1.fffffcp-25F};
  const Array<float> y = kernels()->device().allocate<float>(2);
  Trial trial(*kernels(), kOnce, Layout::kPacked);
  kernels()->run(kernel::BatchedProduct{
      1, {{trial.upload(a), 2, 2, 2}}, {{trial.upload(b), 2, 1, 1}}, {packed_matrix(y.data(), 2, 1)}});
  const Array<float> sums = kernels()->device().download(y);
  EXPECT_EQ(sums[0], 0x1.000002p0F);
  EXPECT_EQ(sums[1], 0x1.000002p0F);
}

TEST_P(KernelTest, Activations) {
  const Values values =
      sprinkled({kNan, kInfinity, -kInfinity, 0, kDenormal, 9, -20, 95, -95, 1e30F, -1e30F}, 4);
  for (const Function function : kFunctions) {
    for (const size_t width : kWidths) {
      check([&](Trial& trial) {
        trial.kernels().run(kernel::Map{function, trial.input(width, values), trial.output(width)});
      });
    }
  }
}

TEST_P(KernelTest, Map) {
  const Values wide = [](std::uint64_t random) { return 110 * ordinary(random); };
  const Values odd = sprinkled({kNan, kInfinity, -kInfinity, 0, -0.0F, kDenormal, 3e38F}, 2);
  for (const Function function :
       {Function::kExp, Function::kLog, Function::kSqrt, Function::kTruncate, Function::kSigmoid,
        Function::kTanh, Function::kGelu, Function::kExactGelu}) {
    for (const Values& values : {wide, odd}) {
      check([&](Trial& trial) {
        trial.kernels().run(kernel::Map{function, trial.input(37, values), trial.output(37)});
      });
    }
  }
}

TEST_P(KernelTest, Select) {
  const Values values = sprinkled({kNan, kInfinity, 0.0F, -0.0F, kDenormal}, 2);
  for (const size_t width : kWidths) {
    check([&](Trial& trial) {
      trial.kernels().run(kernel::Select{trial.input(width, values), trial.input(width, values),
                                         trial.input(width, values), trial.output(width)});
    });
  }
}

// Each place has a product of its own.
TEST_P(KernelTest, BatchedProduct) {
  const auto products = [](size_t rows, size_t depth, size_t columns) {
    return [=](Trial& trial) {
      const auto batch = [](Matrix all, size_t height, size_t width, bool transposed) {
        if (transposed) std::swap(height, width);
        return kernel::MatrixBatch<const float>{{all.data, height, width, width}, all.stride, transposed};
      };
      const Matrix a = trial.input(rows * depth);
      const Matrix b = trial.input(depth * columns);
      for (const int transposed : {0, 1, 2}) {
        const Matrix y = trial.output(rows * columns);
        trial.kernels().run(kernel::BatchedProduct{trial.rows(),
                                                   batch(a, rows, depth, transposed == 1),
                                                   batch(b, depth, columns, transposed == 2),
                                                   {packed_matrix(y.data, rows, columns), y.stride}});
      }
    };
  };
  check(products(3, 5, 2));
  check({2, 2, 4}, products(1, 70, 33));
  check({2, 1, 2}, products(2, 600, 3));
  check({2, 1, 2}, products(260, 3, 1));
  check({2, 1, 2}, products(258, 3, 515));
}

TEST_P(KernelTest, TakeAndItsGradient) {
  const Values ids = [](std::uint64_t random) {
    return random % 50 == 0 ? kNan : static_cast<float>(random % 7) - 1;
  };
  for (const size_t dim : {1, 19}) {
    const kernel::TakeShape shape{2, 5, 6, dim};
    check([&](Trial& trial) {
      const Matrix picks = trial.input(12, ids);
      const Matrix dy = trial.input(12 * dim, scattered);
      trial.kernels().run(kernel::Take{shape, trial.input(10 * dim), picks, trial.output(12 * dim)});
      trial.kernels().run(kernel::TakeBackward{shape, 1, picks, dy, trial.output(10 * dim)});
      const kernel::LaneGradients sums = trial.gradients(10 * dim);
      trial.kernels().run(
          kernel::TakeBackward{shape,
                               trial.lane_rows(),
                               picks,
                               dy,
                               {sums.first, trial.rows() / trial.lane_rows(), 10 * dim, sums.lane_stride}});
    });
  }
}

TEST_P(KernelTest, MapBackward) {
  for (const Function function : kFunctions) {
    for (const size_t width : kWidths) {
      check([&](Trial& trial) {
        trial.kernels().run(kernel::MapBackward{function, trial.input(width, sprinkled({0, 1}, 4)),
                                                trial.input(width), trial.output(width),
                                                trial.input(width, sprinkled({4, -4, 30, -30}, 3))});
      });
    }
  }
}

TEST_P(KernelTest, Combine) {
  const Values values = sprinkled({kNan, kInfinity, 0.0F, -0.0F, kDenormal, -kDenormal, 1e-20F, 3e38F}, 2);
  using enum kernel::Operator;
  for (const kernel::Operator op :
       {kAdd, kMultiply, kSubtract, kDivide, kMin, kMax, kEqual, kLess, kLessEqual}) {
    for (const size_t width : kWidths) {
      check([&](Trial& trial) {
        const Matrix a = trial.input(width, values);
        const Matrix b = trial.input(width, values);
        trial.kernels().run(kernel::Combine{op, a, b, trial.output(width)});
        trial.kernels().run(kernel::Combine{op, a, {}, trial.output(width), kDenormal});
        trial.kernels().run(kernel::Combine{op, a, b, a});
      });
    }
  }
}

TEST_P(KernelTest, Rearrange) {
  // Each row, as [2, height, width], is copied, transposed and broadcast.
  const auto rearrange = [](size_t height, size_t width) {
    return [=](Trial& trial) {
      const size_t plane = height * width;
      const Matrix x = trial.input(2 * plane, sprinkled({kNan, -0.0F, kDenormal}, 8));
      const auto run = [&](kernel::Rearrange::Dimension rows, kernel::Rearrange::Dimension columns) {
        const Matrix y = trial.output(2 * plane);
        trial.kernels().run(kernel::Rearrange{
            x.data, y.data, {x.rows, x.stride, y.stride}, {2, plane, plane}, rows, columns});
      };
      run({height, width, width}, {width, 1, 1});
      run({width, 1, height}, {height, width, 1});
      run({height, width, 1}, {width, 1, height});
      run({height, 0, width}, {width, 1, 1});
      run({height, width, width}, {width, 0, 1});
    };
  };
  check(rearrange(3, 5));
  check({1, 1, 1}, rearrange(1, 17000));
  check({1, 1, 1}, rearrange(1030, 19));
}

TEST_P(KernelTest, Dropout) {
  const Values values = sprinkled({kNan, -kInfinity, -0.0F, kDenormal}, 8);
  const auto dropout = [&](size_t width, std::uint32_t threshold) {
    return [=](Trial& trial) {
      trial.kernels().run(
          kernel::Dropout{trial.input(width, values), trial.output(width), noise(trial, threshold)});
    };
  };
  for (const std::uint32_t threshold : {0, 6554, 40000, 65535}) {
    for (const size_t width : kWidths) check(dropout(width, threshold));
  }
  check({2, 5, 10}, dropout(4099, 32768));
}

// The same for a place whichever lanes run.
std::vector<std::uint32_t> table_indices(size_t first, size_t count) {
  std::vector<std::uint32_t> index(count);
  for (size_t i = 0; i < count; ++i) index[i] = random_bits(100, first + i) % kGatherRows;
  return index;
}

TEST_P(KernelTest, Gather) {
  for (const auto& [fields, dim] : Sizes{{1, 1}, {26, 1}, {3, 7}, {5, 16}, {2, 67}}) {
    check([fields = fields, dim = dim](Trial& trial) {
      const auto index = table_indices(trial.first_row() * fields, trial.samples() * fields);
      trial.kernels().run(kernel::Gather{trial.table(kGatherRows, dim, sprinkled({kNan, kDenormal}, 9)),
                                         trial.upload(index), trial.samples(), trial.output(fields * dim)});
    });
  }
}

TEST_P(KernelTest, PoolVectorsAndBackward) {
  for (const Pooling pooling :
       {Pooling::kSum, Pooling::kPairs, Pooling::kPairDots, Pooling::kMean, Pooling::kMax}) {
    for (const auto& [count, dim] :
         Sizes{{1, 4}, {2, 1}, {19, 1}, {5, 7}, {3, 35}, {9, 16}, {27, 4}, {3, 260}}) {
      const size_t width = pooling == Pooling::kPairDots ? count * (count - 1) / 2 : dim;
      if (width == 0) continue;
      check([&, count = count, dim = dim](Trial& trial) {
        const Matrix x = trial.input(
            count * dim, pooling == Pooling::kMax ? sprinkled({1, 1, 1, 1, 1, kNan}, 5) : ordinary);
        trial.kernels().run(kernel::PoolVectors{pooling, dim, x, trial.output(width)});
        trial.kernels().run(
            kernel::PoolVectorsBackward{pooling, dim, x, trial.input(width), trial.output(x.width)});
      });
    }
  }
}

TEST_P(KernelTest, ScaleVectorsAndBackward) {
  for (const bool input_gradient : {false, true}) {
    for (const auto& [count, dim] : Sizes{{1, 1}, {13, 1}, {3, 7}, {5, 16}, {2, 35}}) {
      check([&, count = count, dim = dim](Trial& trial) {
        const Matrix weight = trial.table(count, dim);
        const Matrix x = trial.input(count);
        trial.kernels().run(kernel::ScaleVectors{weight, x, trial.output(count * dim)});
        trial.kernels().run(kernel::ScaleVectorsBackward{
            weight, trial.lane_rows(), x, trial.input(count * dim),
            input_gradient ? trial.output(count) : Matrix{}, trial.gradients(count * dim)});
      });
    }
  }
}

Scenario loss(Objective objective, size_t width, const Values& scores, bool weighted = false) {
  const size_t classes = objective == Objective::kLogistic ? 2 : width;
  const Values labels = [=](std::uint64_t random) {
    return objective == Objective::kSquared ? ordinary(random) : static_cast<float>(random % classes);
  };
  return [=](Trial& trial) {
    float* losses = trial.column(nullptr);
    const Values weights = [](std::uint64_t random) { return static_cast<float>(random % 5) / 4; };
    trial.kernels().run(kernel::Loss{objective, trial.input(width, scores), trial.column(labels),
                                     trial.samples(), 0.75F, losses, trial.output(width), 1,
                                     weighted ? trial.column(weights) : nullptr});
    const std::vector<Buffer> buffers = trial.download();
    for (const float value : buffers.front().memory) ASSERT_FALSE(value < 0) << "a loss is " << value;
  };
}

TEST_P(KernelTest, LossOnOrdinaryExtremeAndNanScores) {
  for (const Values& scores : {Values(ordinary), sprinkled({17, -17, 90, -90, 200, -200, 1e18F, -1e18F}, 3),
                               sprinkled({kNan}, 20)}) {
    check(loss(Objective::kLogistic, 1, scores));
    check(loss(Objective::kSquared, 1, scores));
    for (const size_t classes : {2, 10, 67}) check(loss(Objective::kSoftmax, classes, scores));
  }
}

TEST_P(KernelTest, SoftmaxLossInPlace) {
  check([](Trial& trial) {
    const Matrix scores = trial.input(67);
    const float* labels = trial.column([](std::uint64_t random) { return static_cast<float>(random % 67); });
    trial.kernels().run(kernel::Loss{Objective::kSoftmax, scores, labels, trial.samples(), 0.75F,
                                     trial.column(nullptr), scores});
  });
}

TEST_P(KernelTest, LossWithSampleWeights) {
  check(loss(Objective::kLogistic, 1, ordinary, true));
  check(loss(Objective::kSquared, 1, ordinary, true));
  check(loss(Objective::kSoftmax, 19, ordinary, true));
}

}  // namespace
}  // namespace lockstep::testing
