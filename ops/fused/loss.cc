#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

using kernel::Objective;

Value logistic_loss(Value score, Value label) {
  const Value hinge = combine(Operator::kMax, score, 0) - score * label;
  const Value size = combine(Operator::kMax, score, -score);
  return hinge + map(Function::kLog, map(Function::kExp, -size) + 1);
}

// Its kernel also gives the scores' gradient, as a second output, for a loss whose own is loss_gradient().
class Loss final : public Op {
 public:
  Loss(Objective objective, size_t positions, std::optional<size_t> task)
      : objective_(objective), positions_(positions), task_(task) {}

  Value decompose(const Values& inputs) const override {
    if (task_) return {};
    Graph& graph = inputs[0].graph();
    const Value scores = reshape(inputs[0], {positions_, inputs[0].width() / positions_});
    const Value label = reshape(labels(graph, positions_), {positions_, 1});
    Value losses;
    if (objective_ == Objective::kSoftmax) {
      losses = -take(log_softmax(scores, 1), cast(label, ElementType::kInteger), 1);
    } else if (objective_ == Objective::kLogistic) {
      losses = logistic_loss(scores, label);
    } else {
      const Value error = scores - label;
      losses = error * error;
    }
    const Value loss = mean(losses, 0);
    return loss * sample_weight(graph);
  }

  Values gradients(const Derivation& node) const override {
    if (is_loss_gradient(node.dy[0])) return {node.y[1]};
    return {node.y[1] * (node.dy[0] / loss_gradient(node.y[1].graph()))};
  }

  void run(const Launch& launch) const override {
    const Feed& feed = *launch.range.feed;
    const size_t first = task_.value_or(0) * feed.samples + launch.range.first_sample();
    const float* weights = task_ ? feed.task_weights : feed.sample_weights;
    launch.kernels.run(kernel::Loss{objective_, launch.x[0], feed.labels + first * positions_,
                                    launch.range.samples, feed.gradient_scale, launch.y[0].data, launch.y[1],
                                    positions_, weights == nullptr ? nullptr : weights + first});
  }

  Traits traits() const override { return {.packed = {0, 1}}; }

 private:
  Objective objective_;
  size_t positions_;
  std::optional<size_t> task_;
};

struct CopySamples final : Op {
  void run(const Launch& launch) const override {
    const size_t samples = launch.range.samples;
    copy_rows(launch.kernels, launch.x[0].row_range(0, samples), launch.y[0].row_range(0, samples));
  }
};

}  // namespace

Value task_loss(Objective objective, Value scores, size_t positions, std::optional<size_t> task) {
  scores = per_sample(scores);
  return scores.graph().add(std::make_shared<Loss>(objective, positions, task), {scores},
                            {result_type({scores}, {}), scores.type()})[0];
}

Value without_padding(Value loss) {
  return loss.graph().producer(loss.id()).as<Loss>() != nullptr ? loss
                                                                : emit(CopySamples(), {loss}, loss.type());
}

}  // namespace lockstep::ir
