// The bytes that a step moves in a GPU's memory outside attention, from the shapes of its launches. Nothing
// is computed.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <boost/core/demangle.hpp>
#include <map>

#include "ops/model/program.h"
#include "store/shard.h"
#include "tests/coordinator/in_process.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using gpu::stored;
using std::size_t;

// A kernel reads each input once and writes each output once. What it reads again comes from the cache.
template <class Void>
size_t bytes(const kernel::ElementView<Void>& view) {
  return view.data == nullptr ? 0 : view.rows * view.width * size_of(view.element);
}
template <class T>
size_t bytes(const MatrixView<T>& matrix) {
  return bytes(stored(matrix, false));
}
size_t bytes(const kernel::Residual& residual) {
  return bytes(residual.other) + bytes(residual.sum) + bytes(stored(residual.rounded, true));
}

size_t bytes(const gpu::Product& product) {
  const auto of = [&](const auto& operand, size_t size) {
    return operand.rows * operand.columns * size * (operand.lane_stride > 0 ? product.lanes : 1);
  };
  const size_t factor = product.precision == Precision::kBf16 ? 2 : 4;
  return of(product.a, factor) + of(product.b, factor) +
         of(product.d, product.narrow ? 2 : 4) * (product.addend != nullptr ? 2 : 1);
}

size_t moved(const gpu::ActivateCell& c) {
  const bool writes_y = c.residual.sum.data == nullptr || c.activation == kernel::Function::kRelu;
  const bool writes_slopes = !c.keeps_product() || c.bias != nullptr;
  return bytes(c.y) * (writes_y ? 2 : 1) + (writes_slopes ? bytes(c.slopes) : 0) + bytes(c.residual);
}
size_t moved(const gpu::ActivateBackwardCell& c) {
  return bytes(c.dy) * (c.changes_dy() && !c.spares_dy ? 2 : 1) + bytes(c.kept) + bytes(c.rounded);
}
size_t moved(const gpu::Normalise& k) {
  const auto& a = k.args;
  return bytes(stored(a.x, a.narrow.x)) +
         (a.residual.sum.data != nullptr ? bytes(a.residual) : bytes(stored(a.y, a.narrow.y)));
}
size_t moved(const gpu::NormaliseBackward& k) {
  const auto& a = k.args;
  return bytes(stored(a.x, a.narrow.x)) +
         bytes(stored(a.dy, a.narrow.dy)) * (k.dropped != nullptr && !a.spares_dy ? 2 : 1) + bytes(k.bands) +
         (k.dropped != nullptr ? a.x.rows * a.x.width / 8 : 0) +
         bytes(stored(a.dx, a.narrow.dx)) * (a.adds_to_dx ? 2 : 1);
}
size_t moved(const gpu::RoundCell& c) { return bytes(c.from) + bytes(c.to); }
size_t moved(const gpu::MapCell& c) { return bytes(c.args.x) + bytes(c.args.y); }
size_t moved(const gpu::DropoutCell& c) { return bytes(c.args.x) + bytes(c.args.y); }
size_t moved(const gpu::CombineCell& c) { return bytes(c.args.a) + bytes(c.args.b) + bytes(c.args.y); }
size_t moved(const gpu::GatherCell& c) { return bytes(c.args.y); }
size_t moved(const gpu::EmbedCell& c) { return bytes(c.args.y); }
size_t moved(const gpu::TokenGradients& k) { return bytes(k.args.dy); }
size_t moved(const gpu::PositionGradientCell& c) { return bytes(c.args.dy); }
size_t moved(const gpu::PoolCell& c) { return bytes(c.args.x) + bytes(c.args.y); }
size_t moved(const gpu::PoolBackwardCell& c) { return bytes(c.args.x) + bytes(c.args.dy) + bytes(c.args.dx); }
size_t moved(const gpu::SoftmaxLoss& k) { return bytes(k.args.scores) + bytes(k.args.dscores); }
size_t moved(const gpu::ScalarLossCell& c) { return bytes(c.args.scores) + bytes(c.args.dscores); }
size_t moved(const gpu::ProductCell& c) { return bytes(c.product); }
size_t moved(const gpu::CopyResultCell& c) { return 2 * c.to.lanes * c.from.rows * c.from.columns * 4; }
size_t moved(const gpu::SumLanesCell& c) { return bytes(c.lanes) + bytes(c.lanes) / c.count; }
size_t moved(const gpu::MeasureRows& k) { return bytes(k.args.x); }
size_t moved(const gpu::ClearMeasuresCell& /*cell*/) { return sizeof(kernel::Measures); }
size_t moved(const gpu::UpdateCell& c) {
  return bytes(c.args.gradients) * (3 + 2 * states_of(c.args.step.rule));
}
size_t moved(const gpu::Attend<Precision::kBf16>& /*left_out*/) { return 0; }
size_t moved(const gpu::AttendBackward<Precision::kBf16>& /*left_out*/) { return 0; }
size_t moved(const gpu::HeadDotCell& /*left_out*/) { return 0; }
size_t moved(const gpu::Sums<gpu::ProductSeries>& k) { return bytes(k.series.product); }

template <class Kernel>
size_t moved(const Kernel& kernel) {
  if constexpr (requires { kernel.bands; }) {
    return bytes(kernel.bands) + moved(kernel.cell);
  } else if constexpr (requires { kernel.cell; }) {
    return moved(kernel.cell);
  } else if constexpr (requires { kernel.series; }) {
    return kernel.rows * kernel.width * (kernel.length + 1) * sizeof(float);
  } else {
    throw failure("this test cannot count " + boost::core::demangle(typeid(kernel).name()));
  }
}

using Traffic = std::map<std::string, size_t>;  // By kernel.

class CountingQueue final : public gpu::Queue {
 public:
  explicit CountingQueue(Traffic& traffic) : traffic_(traffic) {}

  void launch(const gpu::Launch& launch) override {
    std::visit(
        [&](const auto& kernel) { traffic_[boost::core::demangle(typeid(kernel).name())] += moved(kernel); },
        launch);
  }
  bool takes(const gpu::Product& /*product*/) override { return true; }
  void multiply(const gpu::Product& product) override { traffic_["cuBLASLt"] += bytes(product); }
  void sort(const gpu::KeySort& /*sort*/) override { ADD_FAILURE() << "these models have no ids"; }

 private:
  Traffic& traffic_;
};

Traffic traffic_of(const std::string& data_and_model, size_t batch) {
  constexpr size_t kLanes = 8;
  const testing::Scratch scratch;
  setenv("LOCKSTEP_CACHE_DIR", scratch.path("cache").c_str(), 1);
  const ModelSpec model =
      testing::order_for(read_job_file(scratch.write("job.toml", data_and_model), {})).model;
  const std::shared_ptr<const ModelGraph> graph = model.graph(0);
  Traffic traffic;
  const std::shared_ptr<Kernels> kernels =
      gpu::queue_kernels(testing::following_device(), std::make_unique<CountingQueue>(traffic));
  const optimizers::Optimizer adam({.kind = "adam"}, optimizers::WeightKind::kDense, 1);
  Shard shard({kernels, graph->weights, 0, adam, adam});
  shard.seed(tables::SlotSet().set());
  const Program program(graph, kernels, batch / kLanes, Purpose::kTraining, Precision::kBf16);
  const auto inputs = kernels->device().allocate<float>(batch * model.schema.number_features());
  const Feed feed{.samples = batch,
                  .numbers = packed_matrix(inputs.data(), batch, model.schema.number_features()),
                  .labels = inputs.data(),
                  .losses = inputs.data()};
  const Program::Weights weights = program.load(shard.dense_weights({0, graph->weights.dense_size}));
  const ParameterSlice gradient{{{0, program.gradient(weights, feed, 0, kLanes)}}};
  const Measurement measurement(*kernels, graph->weights, gradient);
  shard.apply({&gradient, 1}, {});
  kernels->device().finish();
  return traffic;
}

// It prints the profile, which the docs quote.
double gigabytes_in(const Traffic& traffic) {
  double total = 0;
  for (const auto& [kernel, count] : traffic) {
    fmt::print("{:7.3f} GB  {}\n", static_cast<double>(count) / 1e9, kernel);
    total += static_cast<double>(count) / 1e9;
  }
  fmt::print("{:7.3f} GB in all\n", total);
  return total;
}

// Of the kernels that only round, copy or add.
size_t in_plain_passes(const Traffic& traffic) {
  size_t total = 0;
  for (const auto& [kernel, count] : traffic) {
    for (const char* plain : {"RoundCell", "MapCell", "CombineCell"})
      total += kernel.find(plain) != std::string::npos ? count : 0;
  }
  return total;
}

TEST(GpuTraffic, OfTheEncoder) {
  const Traffic traffic = traffic_of(R"(
    data = { synthetic = "sequences", samples = 256 }
    model = { kind = "encoder", blocks = 10, width = 256, heads = 8, head_dim = 64, feed = 1024, context = 64, dropout = 0.1 })",
                                     256);
  EXPECT_LT(gigabytes_in(traffic), 11.1);
  // The weights and the batch are rounded, and the batch is copied once. An activation has 17 MB.
  EXPECT_LT(in_plain_passes(traffic), 150e6);
}

TEST(GpuTraffic, OfGpt) {
  const Traffic traffic = traffic_of(R"(
    data = { synthetic = "bytes", samples = 64 }
    model = { kind = "gpt", blocks = 6, width = 384, heads = 6, feed = 1536, context = 256, dropout = 0.2 })",
                                     64);
  EXPECT_LT(gigabytes_in(traffic), 9.9);
  // The weights are rounded.
  EXPECT_LT(in_plain_passes(traffic), 65e6);
}

}  // namespace
}  // namespace lockstep
