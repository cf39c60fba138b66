#include "ops/graph/program.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "devices/thread_pool.h"
#include "ops/kernels/launch_size.h"

namespace lockstep {
namespace {

// Enough of a gradient to be worth a message, and little enough to be in the cache still.
constexpr std::size_t kLeastFinishedFloats = std::size_t{1} << 18;

}  // namespace

// The passes of the graph over some lanes, in one workspace.
class Program::Launch {
 public:
  Launch(const Program& program, Kernels& kernels, Array<float> workspace, const Weights& weights,
         const Feed& feed, std::size_t first_lane, std::size_t lanes)
      : program_(program),
        weights_(weights),
        rows_(lanes * program.lane_rows_),
        workspace_(std::move(workspace)),
        aim_{{.kernels = kernels,
              .feed = feed,
              .first_row = first_lane * program.lane_rows_,
              .lane_rows = program.lane_rows_,
              .training = program.purpose_ == Purpose::kTraining,
              .precision = program.precision_,
              .one = program.one_.data(),
              .weights = weights.flat.data()}} {
    pass_.samples = std::min(rows_, feed.samples - std::min(feed.samples, pass_.first_row));
  }

  // Returns the scores.
  Matrix forward() {
    for (const std::vector<std::size_t>& wave : program_.plan_.waves)
      side_by_side(wave, [](const Op& op, const Pass& pass, const NodePlan& plan) {
        if (!plan.is_summed_by_input) op.forward(pass);
      });
    return view(program_.plan_.nodes.back().value);
  }

  // Calls after(node) as it goes, once that node and all later ones are done.
  template <class After>
  void backward(ConstMatrix scores, kernel::LaneGradients gradients, const After& after) {
    const std::vector<NodePlan>& nodes = program_.plan_.nodes;
    const Feed& feed = pass_.feed;
    const std::size_t first = std::min(pass_.first_row, feed.samples);
    const Graph& graph = *program_.graph_;
    pass_.kernels.run(kernel::Loss{graph.objective, scores, feed.labels + first * graph.positions,
                                   pass_.samples, feed.gradient_scale, feed.losses + first,
                                   view(nodes.back().gradients[0]), graph.positions,
                                   feed.sample_weights == nullptr ? nullptr : feed.sample_weights + first});
    pass_.gradients = gradients;
    std::vector<bool> done(nodes.size());
    std::size_t undone = nodes.size();
    for (std::size_t wave = program_.plan_.waves.size(); wave-- > 0;) {
      side_by_side(program_.plan_.waves[wave], [&](const Op& op, const Pass& pass, const NodePlan& plan) {
        if (plan.gradients.empty()) return;
        for (const Slot& part : std::span(plan.gradients).subspan(1))
          pass.kernels.run(kernel::Combine{kernel::Operator::kAdd, pass.dy, view(part), pass.dy});
        op.backward(pass);
      });
      for (const std::size_t node : program_.plan_.waves[wave]) done[node] = true;
      while (undone > 0 && done[undone - 1]) after(graph.nodes[--undone]);
    }
  }

 private:
  // What one thread's op is given.
  struct Aim {
    Pass pass;
    std::vector<Matrix> inputs;
    std::vector<Matrix> input_gradients;
  };

  Matrix view(const Slot& slot) const { return slot.in(workspace_.data(), rows_); }

  template <class Work>
  void side_by_side(const std::vector<std::size_t>& wave, const Work& work) {
    const auto run = [&](Aim& aim, std::size_t node) {
      aim_at(aim, node);
      work(*program_.graph_->nodes[node].op, aim.pass, program_.plan_.nodes[node]);
    };
    if (wave.size() == 1 || pass_.kernels.has_one_stream()) {
      for (const std::size_t node : wave) run(aim_, node);
      return;
    }
    parallel_for(wave.size(), [&](std::size_t i) {
      Aim aim{pass_};
      run(aim, wave[i]);
    });
  }

  void aim_at(Aim& aim, std::size_t number) const {
    const Node& node = program_.graph_->nodes[number];
    const NodePlan& plan = program_.plan_.nodes[number];
    auto& [pass, inputs, input_gradients] = aim;
    inputs.clear();
    input_gradients.clear();
    for (const std::size_t input : node.inputs) inputs.push_back(view(program_.plan_.nodes[input].value));
    for (const std::optional<Slot>& slot : plan.input_gradients)
      input_gradients.push_back(slot ? view(*slot) : Matrix());
    pass.x = inputs;
    pass.dx = input_gradients;
    pass.y = view(plan.value);
    pass.dy = plan.gradients.empty() ? Matrix() : view(plan.gradients[0]);
    pass.saved = view(plan.saved);
    pass.narrow = {.x = !node.inputs.empty() && program_.plan_.nodes[node.inputs[0]].value.narrow,
                   .y = plan.value.narrow,
                   .dy = !plan.gradients.empty() && plan.gradients[0].narrow,
                   .dx = !node.inputs.empty() && plan.input_gradients[0].value_or(Slot{}).narrow};
    pass.residual = {};
    if (const auto& residual = plan.residual) {
      pass.residual = {view(program_.plan_.nodes[residual->other].value),
                       view(program_.plan_.nodes[residual->sum].value)};
    }
    pass.adds_to_dx = plan.adds_to_input_gradient;
    pass.packed = weights_.packed.data() + program_.packed_offsets_[number];
  }

  const Program& program_;
  const Weights& weights_;
  std::size_t rows_;
  Array<float> workspace_;
  Aim aim_;  // For waves that this thread runs alone.
  Pass& pass_ = aim_.pass;
};

// A node of the lane tree. It adds each range of its halves' gradients as soon as both have finished it.
class Program::Junction {
 public:
  Junction(Kernels& kernels, const Finished& finished) : kernels_(kernels), finished_(finished) {}

  const Array<float>& sum() const { return halves_[0]; }

  // No thread waits for another's sums: one that is already adding takes on the new range too.
  void hear(std::size_t half, const Array<float>& gradient, std::size_t from) {
    std::unique_lock lock(mutex_);
    if (final_from_[half] == kNothing) halves_[half] = gradient;
    final_from_[half] = from;
    if (std::exchange(adding_, true)) return;
    for (std::size_t both = std::ranges::max(final_from_); both < added_from_;
         both = std::ranges::max(final_from_)) {
      const std::size_t count = std::min(std::exchange(added_from_, both), gradient.size()) - both;
      lock.unlock();
      add_into(kernels_, halves_[0].slice(both, count), halves_[1].slice(both, count));
      if (finished_) finished_(halves_[0], both);
      lock.lock();
    }
    adding_ = false;
  }

 private:
  static constexpr std::size_t kNothing = SIZE_MAX;

  Kernels& kernels_;
  const Finished& finished_;
  std::mutex mutex_;
  std::array<Array<float>, 2> halves_;
  std::array<std::size_t, 2> final_from_{kNothing, kNothing};
  std::size_t added_from_ = kNothing;
  bool adding_ = false;
};

Program::Program(std::shared_ptr<const Graph> graph, std::shared_ptr<Kernels> kernels, std::size_t lane_rows,
                 Purpose purpose, Precision wanted)
    : graph_(std::move(graph)),
      kernels_(std::move(kernels)),
      lane_rows_(lane_rows),
      purpose_(purpose),
      precision_(kernels_->precision_for(wanted)),
      plan_(make_plan(*graph_, purpose,
                      {.narrow = precision_ == Precision::kBf16 && kernels_->keeps_narrow(),
                       .residuals = kernels_->adds_residuals()})),
      packed_offsets_{0},
      one_(kernels_->device().upload(Array<float>::filled(1, 1))) {
  for (std::size_t node = 0; node < graph_->nodes.size(); ++node) {
    packed_offsets_.push_back(packed_offsets_.back() +
                              graph_->nodes[node].op->packed_bytes(*kernels_, packing_of(node)));
  }
  const std::size_t lane_floats = lane_rows * plan_.floats_per_row + graph_->weights.dense_size;
  launch_lanes_ = lanes_in_a_launch(lane_floats, kernels_->lanes_per_launch());
}

Array<float> Program::workspace_for(std::size_t lanes) const {
  return kernels_->device().allocate<float>(lanes * lane_rows_ * plan_.floats_per_row);
}

Packing Program::packing_of(std::size_t node) const {
  const auto& gradients = plan_.nodes[node].input_gradients;
  return {lane_rows_, purpose_ == Purpose::kTraining, !gradients.empty() && gradients[0].has_value(),
          precision_};
}

Program::Weights Program::load(Array<float> flat) const {
  require(flat.size() == graph_->weights.dense_size, "the dense weights are whole");
  Weights weights{std::move(flat), kernels_->device().allocate_bytes(packed_offsets_.back())};
  parallel_for(graph_->nodes.size(), [&](std::size_t node) {
    graph_->nodes[node].op->pack(*kernels_, packing_of(node), weights.flat.data(),
                                 weights.packed.data() + packed_offsets_[node]);
  });
  return weights;
}

Array<float> Program::gradient(const Weights& weights, const Feed& feed, std::size_t first, std::size_t lanes,
                               const Finished& finished) const {
  require(std::has_single_bit(lanes) && purpose_ == Purpose::kTraining,
          "a training program runs whole subtrees");
  if (lanes <= launch_lanes_ || kernels_->has_one_stream())
    return gradient_in_turns(weights, feed, first, lanes, finished);
  Junction junction(*kernels_, finished);
  parallel_for(2, [&](std::size_t half) {
    gradient(weights, feed, first + half * lanes / 2, lanes / 2,
             [&](const Array<float>& sum, std::size_t from) { junction.hear(half, sum, from); });
  });
  return junction.sum();
}

// The gradients are the rows of a stack. A turn's lanes go on top and add into their first row, which then
// adds into the row below it for each subtree that the turn completes.
Array<float> Program::gradient_in_turns(const Weights& weights, const Feed& feed, std::size_t first,
                                        std::size_t lanes, const Finished& finished) const {
  const std::size_t size = graph_->weights.dense_size;
  const std::size_t each = std::min(lanes, launch_lanes_);
  const std::size_t turns = lanes / each;
  const Array<float> stack = kernels_->device().allocate<float>((std::countr_zero(turns) + each) * size);
  const Array<float> workspace = workspace_for(each);
  const auto take_turn = [&](Kernels& kernels, std::size_t turn, const Finished& listener) {
    const std::size_t top = std::popcount(turn);
    const Matrix gradients = packed_matrix(stack.data() + top * size, each, size);
    for (const Parameter& parameter : graph_->weights.parameters) {
      const std::size_t gap = round_up(parameter.size, kDenseBlock) - parameter.size;
      clear(kernels, gradients.columns(parameter.offset + parameter.size, gap));
    }
    std::size_t end = size;
    const auto finish = [&](std::size_t from) {
      const std::size_t count = std::exchange(end, from) - from;
      if (count > 0) kernels.sum_lanes({gradients.columns(from, count)});
      for (std::size_t row = top; row > top - std::countr_one(turn); --row)
        add_into(kernels, stack.slice((row - 1) * size + from, count), stack.slice(row * size + from, count));
      if (listener) listener(stack.slice(0, size), from);
    };
    Launch launch(*this, kernels, workspace, weights, feed, first + turn * each, each);
    launch.backward(launch.forward(), {gradients.data, size}, [&](const Node& node) {
      if (listener && node.first_weight > 0 && end - node.first_weight >= kLeastFinishedFloats)
        finish(node.first_weight);
    });
    finish(0);
  };
  const auto take_turns = [&](Kernels& kernels) {
    for (std::size_t turn = 0; turn + 1 < turns; ++turn) take_turn(kernels, turn, {});
    take_turn(kernels, turns - 1, finished);
  };
  if (finished) {
    take_turns(*kernels_);  // The listener reads the gradient on the way.
  } else {
    kernels_->together(take_turns);
  }
  return stack.slice(0, size);
}

void Program::predict(const Weights& weights, const Feed& feed, Matrix scores) const {
  require(feed.samples <= lane_rows_ && scores.rows == feed.samples, "a prediction fits one lane");
  Launch launch(*this, *kernels_, workspace_for(1), weights, feed, 0, 1);
  kernels_->run(
      kernel::Map{kernel::Function::kIdentity, launch.forward().row_range(0, feed.samples), scores});
}

void add_into(Kernels& kernels, const Array<float>& sum, const Array<float>& other) {
  require(sum.size() == other.size() && sum.size() % kDenseBlock == 0, "dense gradients are whole blocks");
  const auto blocks = [](const Array<float>& flat) {
    return packed_matrix(flat.data(), flat.size() / kDenseBlock, kDenseBlock);
  };
  kernels.run(kernel::Combine{kernel::Operator::kAdd, blocks(sum), blocks(other), blocks(sum)});
}

}  // namespace lockstep
