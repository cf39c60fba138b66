#include "ops/model/program.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "devices/thread_pool.h"
#include "ops/compiler/executor.h"
#include "ops/kernels/launch_size.h"
#include "ops/model/compile.h"
#include "ops/primitives/matrices.h"

namespace lockstep {
namespace {

// Enough of a gradient to be worth a message, and little enough to be in the cache still.
constexpr std::size_t kLeastFinishedFloats = std::size_t{1} << 18;

std::vector<std::size_t> final_after_each_wave(const ir::Plan& plan) {
  std::vector<std::size_t> from(plan.lanes.waves());
  for (const ir::Plan::Result& result : plan.results) {
    if (result.slot.buffer != ir::kFirstCallerBuffer + kGradientsBuffer) continue;
    const std::size_t end = result.slot.offset + round_up(result.slot.width, kDenseBlock);
    for (std::size_t wave = 0; wave + 1 < result.waves; ++wave) from[wave] = std::max(from[wave], end);
  }
  return from;
}

}  // namespace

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

Program::Program(std::shared_ptr<const ModelGraph> model, std::shared_ptr<Kernels> kernels,
                 std::size_t lane_rows, Purpose purpose, Precision wanted)
    : model_(std::move(model)),
      kernels_(std::move(kernels)),
      purpose_(purpose),
      precision_(kernels_->precision_for(wanted)) {
  const auto plan =
      std::make_shared<const ir::Plan>(compile(*model_, Target::on(*kernels_, purpose, lane_rows, wanted)));
  // A launch packs streamed weights for itself, so on a CPU too it pays to share one.
  const std::size_t together = model_->streams ? kGpuLanesPerLaunch : kernels_->lanes_per_launch();
  if (purpose == Purpose::kTraining && !model_->runs_lane_by_lane)
    launch_lanes_ = lanes_in_a_launch(lane_floats(*plan, *model_), together);
  executable_ = std::make_shared<ir::Executable>(plan, kernels_->device(), launch_lanes_);
  legs_ = legs_of(*plan, model_->weights);
  final_from_ = final_after_each_wave(*plan);
}

std::size_t Program::lane_rows_for(std::size_t samples) const {
  const bool is_padded = purpose_ != Purpose::kPrediction || kernels_->has_one_stream() || samples == 0;
  return is_padded ? executable_->plan().lane_rows : std::min(samples, executable_->plan().lane_rows);
}

ir::LaneRange Program::range_of(const Feed& feed, std::size_t first, std::size_t lanes) const {
  const std::size_t lane_rows = lane_rows_for(feed.samples);
  ir::LaneRange range{lanes,     lane_rows, &feed, first * lane_rows, 0, purpose_ == Purpose::kTraining,
                      precision_};
  range.samples = std::min(lanes * lane_rows, feed.samples - range.first_sample());
  if (model_->runs_lane_by_lane) range.lane = &feed.lanes.at(first);
  return range;
}

Array<float> Program::workspace_for(std::size_t lanes) const {
  return kernels_->device().allocate<float>(lanes * executable_->plan().lanes.floats);
}

Program::Weights Program::load(Array<float> flat) const {
  require(flat.size() == model_->weights.dense_size, "the dense weights are whole");
  const ir::Stage& stage = executable_->plan().shared;
  Weights weights{std::move(flat), kernels_->device().allocate<float>(stage.floats)};
  const std::array<float*, 3> buffers{weights.shared.data(), nullptr, weights.flat.data()};
  ir::Frame(*executable_, stage, *kernels_, {}, buffers).run();
  return weights;
}

Array<float> Program::gradient(const Weights& weights, const Feed& feed, std::size_t first, std::size_t lanes,
                               const Finished& finished, const std::stop_token& stop) const {
  require(std::has_single_bit(lanes) && purpose_ == Purpose::kTraining,
          "a training program runs whole subtrees");
  if (lanes <= launch_lanes_ || kernels_->has_one_stream())
    return gradient_in_turns(weights, feed, first, lanes, finished, stop);
  Junction junction(*kernels_, finished);
  parallel_for(2, [&](std::size_t half) {
    gradient(
        weights, feed, first + half * lanes / 2, lanes / 2,
        [&](const Array<float>& sum, std::size_t from) { junction.hear(half, sum, from); }, stop);
  });
  return junction.sum();
}

// The gradients are the rows of a stack. A turn's lanes go on top and add into their first row, which then
// adds into the row below it for each subtree that the turn completes.
Array<float> Program::gradient_in_turns(const Weights& weights, const Feed& feed, std::size_t first,
                                        std::size_t lanes, const Finished& finished,
                                        const std::stop_token& stop) const {
  const std::size_t size = model_->weights.dense_size;
  const std::size_t each = std::min(lanes, launch_lanes_);
  const std::size_t turns = lanes / each;
  const Array<float> stack = kernels_->device().allocate<float>((std::countr_zero(turns) + each) * size);
  const Array<float> workspace = workspace_for(each);
  Kernels& kernels = *kernels_;
  const auto take_turn = [&](std::size_t turn, const Finished& listener) {
    const std::size_t top = std::popcount(turn);
    const Matrix gradients = packed_matrix(stack.data() + top * size, each, size);
    for (const Parameter& parameter : model_->weights.parameters) {
      const std::size_t gap = parameter.padded_size() - parameter.size;
      ir::clear(kernels, gradients.columns(parameter.offset + parameter.size, gap));
    }
    std::size_t end = size;
    const auto finish = [&](std::size_t from) {
      const std::size_t count = std::exchange(end, from) - from;
      if (count > 0) kernels.sum_lanes({gradients.columns(from, count)});
      for (std::size_t row = top; row > top - std::countr_one(turn); --row)
        add_into(kernels, stack.slice((row - 1) * size + from, count), stack.slice(row * size + from, count));
      if (listener) listener(stack.slice(0, size), from);
    };
    const ir::LaneRange range = range_of(feed, first + turn * each, each);
    const std::array buffers{weights.shared.data(), workspace.data(), weights.flat.data(), gradients.data,
                             feed.losses + range.first_sample()};
    const ir::Frame frame(*executable_, executable_->plan().lanes, kernels, range, buffers);
    for (std::size_t wave = 0; wave < final_from_.size(); ++wave) {
      if (stop.stop_requested() && !kernels.has_one_stream()) throw failure("the step was abandoned");
      frame.run_wave(wave);
      if (listener && final_from_[wave] > 0 && end - final_from_[wave] >= kLeastFinishedFloats)
        finish(final_from_[wave]);
    }
    finish(0);
  };
  const auto take_turns = [&] {
    for (std::size_t turn = 0; turn + 1 < turns; ++turn) take_turn(turn, {});
    take_turn(turns - 1, finished);
  };
  if (finished) {
    take_turns();  // The listener reads the gradient on the way.
  } else {
    kernels.together(take_turns);
  }
  return stack.slice(0, size);
}

void add_into(Kernels& kernels, const Array<float>& sum, const Array<float>& other) {
  require(sum.size() == other.size() && sum.size() % kDenseBlock == 0, "dense gradients are whole blocks");
  const auto blocks = [](const Array<float>& flat) {
    return packed_matrix(flat.data(), flat.size() / kDenseBlock, kDenseBlock);
  };
  kernels.run(kernel::Combine{kernel::Operator::kAdd, blocks(sum), blocks(other), blocks(sum)});
}

}  // namespace lockstep
