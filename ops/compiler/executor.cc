#include "ops/compiler/executor.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep::ir {

Executable::Executable(std::shared_ptr<const Plan> plan, Device& device, size_t most_lanes)
    : plan_(std::move(plan)) {
  for (const Node& node : plan_->graph.nodes()) {
    const Bytes host = node.op->constants({most_lanes, plan_->most_rows(level_of(plan_->graph, node))});
    constants_.push_back(host.empty() ? host : device.upload_bytes(host));
  }
}

Frame::Frame(const Executable& executable, const Stage& stage, Kernels& kernels, const LaneRange& range,
             std::span<float* const> buffers, size_t first_wave, size_t end_wave)
    : executable_(executable),
      stage_(stage),
      kernels_(kernels),
      range_(range),
      buffers_(buffers),
      first_wave_(first_wave),
      end_wave_(end_wave),
      first_operand_(stage.operands_before(first_wave)) {
  if (range.lane != nullptr) {
    for (const SequenceFeed& sequence : range.lane->sequences)
      ragged_.push_back(range.over_positions(sequence));
  }
  operands_.resize(stage.operands_before(end_wave) - first_operand_);
  std::ranges::transform(std::span(stage.operands).subspan(first_operand_, operands_.size()),
                         operands_.begin(), [&](const Slot& slot) { return matrix_at(slot); });
}

Matrix Frame::matrix_at(const Slot& slot) const {
  if (slot.buffer == kAbsent) return {};
  return {buffers_[slot.buffer] + slot.offset + slot.lane_offset * range_.lanes,
          range_at(slot.level).rows_of(slot.level), slot.width, slot.stride};
}

Launch Frame::launch_of(const Step& step) const {
  const Matrix* inputs = &operands_[step.first_operand - first_operand_];
  return {kernels_,
          range_at(step.level),
          {inputs, step.inputs},
          {inputs + step.inputs, step.outputs},
          step.narrow,
          executable_.constants_[step.node].data()};
}

void Frame::run_wave(size_t wave) const {
  const std::span steps(&stage_.steps[stage_.wave_starts[wave]],
                        stage_.wave_starts[wave + 1] - stage_.wave_starts[wave]);
  if (steps.size() > 1 && !kernels_.has_one_stream())
    return parallel_for(steps.size(), [&](size_t i) { run_step(steps[i]); });
  for (const Step& step : steps) run_step(step);
}

void Frame::run() const {
  for (size_t wave = first_wave_; wave < end_wave_; ++wave) run_wave(wave);
}

}  // namespace lockstep::ir
