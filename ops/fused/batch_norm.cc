// Batch normalisation within a lane, so that no worker waits for another's samples.
#include "ops/fused/fused.h"
#include "ops/kernels/sequence_kernels.h"
#include "ops/primitives/matrices.h"

namespace lockstep::ir {
namespace {

// A lane's statistic in training, and otherwise its running average.
struct StatisticOrAverage final : Op {
  enum In : std::uint8_t { kStatistic, kAverage, kEstimate, kSamples };

  // Over the lanes, the average's gradients add up to how far it is above the mean of their estimates.
  Values gradients(const Derivation& node) const override {
    Graph& graph = node.y[0].graph();
    const Value share = sum_samples(node.x[kSamples] * loss_gradient(graph));
    return {node.dy[0], (node.x[kAverage] - node.x[kEstimate]) * share};
  }

  void run(const Launch& launch) const override {
    const Matrix& y = launch.y[0];
    const ConstMatrix average{launch.x[kAverage].data, y.rows, y.width, 0};
    copy_rows(launch.kernels, launch.range.training ? ConstMatrix(launch.x[kStatistic]) : average, y);
  }
};

}  // namespace

Value batch_norm(Value x, Value running_mean, Value running_variance) {
  x = per_sample(x);
  const Value samples = is_sample(x.graph());
  const Value count = sum_samples(samples);
  const auto chosen = [&](Value statistic, Value average, Value estimate) {
    return emit(StatisticOrAverage(), {statistic, average, estimate, samples}, statistic.type());
  };
  const Value mean = sum_samples(x * samples) / combine(Operator::kMax, count, 1);
  const Value centred = (x - chosen(mean, running_mean, mean)) * samples;
  const Value squares = sum_samples(centred * centred);
  const Value variance = chosen(squares / combine(Operator::kMax, count, 1), running_variance,
                                squares / combine(Operator::kMax, count + -1, 1));
  return centred * combine(Operator::kDivide, 1, map(Function::kSqrt, variance + kernel::kNormEpsilon));
}

}  // namespace lockstep::ir
