// The ops that read a batch's floats.

#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

void fill_rows(Kernels& kernels, Matrix y, float number) {
  clear(kernels, y);
  kernels.run(kernel::Combine{Operator::kAdd, y, {}, y, number});
}

// From an array that has a row for each sample, and none for padding.
void copy_samples(const Launch& launch, const float* array) {
  const Matrix& y = launch.y[0];
  const size_t samples = launch.range.samples;
  copy_rows(launch.kernels, {array + launch.range.first_sample() * y.width, samples, y.width, y.width},
            y.row_range(0, samples));
  clear(launch.kernels, y.row_range(samples, y.rows));
}

struct DenseFeatures final : Op {
  void run(const Launch& launch) const override {
    const size_t first = launch.range.first_row;
    copy_rows(launch.kernels, launch.range.feed->numbers.row_range(first, first + launch.y[0].rows),
              launch.y[0]);
  }
};

struct Labels final : Op {
  void run(const Launch& launch) const override { copy_samples(launch, launch.range.feed->labels); }
};

struct IsSample final : Op {
  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    fill_rows(launch.kernels, y.row_range(0, launch.range.samples), 1);
    clear(launch.kernels, y.row_range(launch.range.samples, y.rows));
  }
};

struct SampleWeight final : Op {
  void run(const Launch& launch) const override {
    const float* weights = launch.range.feed->sample_weights;
    weights != nullptr ? copy_samples(launch, weights) : IsSample().run(launch);
  }
};

struct LossGradient final : Op {
  void run(const Launch& launch) const override {
    fill_rows(launch.kernels, launch.y[0], launch.range.feed->gradient_scale);
  }
};

template <class Kind>
Value read_feed(Graph& graph, const Shape& shape) {
  return graph.add(std::make_shared<Kind>(), {},
                   {ValueType{shape, ElementType::kFloat32, Level::kSample}})[0];
}

}  // namespace

Value dense_features(Graph& graph, const Shape& shape) { return read_feed<DenseFeatures>(graph, shape); }
Value labels(Graph& graph, size_t count) { return read_feed<Labels>(graph, {count}); }
Value sample_weight(Graph& graph) { return read_feed<SampleWeight>(graph, {}); }
Value is_sample(Graph& graph) { return read_feed<IsSample>(graph, {}); }
Value loss_gradient(Graph& graph) { return read_feed<LossGradient>(graph, {}); }
bool is_loss_gradient(Value x) { return x.graph().producer(x.id()).as<LossGradient>() != nullptr; }

}  // namespace lockstep::ir
