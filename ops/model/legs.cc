#include "ops/model/legs.h"

#include <algorithm>
#include <set>

#include "ops/compiler/plan.h"

namespace lockstep {
namespace {

constexpr std::size_t kFirstStreamed = ir::kFirstCallerBuffer + weight_buffer(0);

std::size_t parameter_of(std::size_t buffer) { return (buffer - kFirstStreamed) / 2; }
bool holds_weights(std::size_t buffer) {
  return buffer == ir::kFirstCallerBuffer + weight_buffer(parameter_of(buffer));
}

std::set<std::size_t> streamed_buffers(const ir::Stage& stage, std::size_t wave) {
  std::set<std::size_t> buffers;
  for (std::size_t i = stage.operands_before(wave); i < stage.operands_before(wave + 1); ++i) {
    if (const std::size_t buffer = stage.operands[i].buffer;
        buffer != ir::kAbsent && buffer >= kFirstStreamed)
      buffers.insert(buffer);
  }
  return buffers;
}

std::size_t floats_of(const std::vector<std::size_t>& parameters, const WeightLayout& layout) {
  std::size_t floats = 0;
  for (const std::size_t number : parameters) floats += layout.parameters[number].padded_size();
  return floats;
}

}  // namespace

std::vector<Leg> legs_of(const ir::Plan& plan, const WeightLayout& layout) {
  // 16 MiB, or a quarter of a small model. A layer that has more makes a leg by itself.
  const std::size_t most = std::min(std::size_t{1} << 22, layout.dense_size / 4);
  std::vector<Leg> legs(1);
  std::vector<std::set<std::size_t>> touched(1);  // By leg.
  std::size_t floats = 0;
  for (std::size_t wave = 0; wave < plan.lanes.waves(); ++wave) {
    const std::set<std::size_t> buffers = streamed_buffers(plan.lanes, wave);
    const auto more_floats = [&] {
      std::size_t more = 0;
      for (const std::size_t buffer : buffers)
        more += touched.back().contains(buffer) ? 0 : layout.parameters[parameter_of(buffer)].size;
      return more;
    };
    if (floats > 0 && more_floats() > 0 && floats + more_floats() > most) {
      legs.push_back({wave});
      touched.emplace_back();
      floats = 0;
    }
    floats += more_floats();
    touched.back().insert(buffers.begin(), buffers.end());
    legs.back().end_wave = wave + 1;
  }

  std::set<std::size_t> begun;
  std::set<std::size_t> finished;
  for (std::size_t leg = 0, from_end = legs.size() - 1; leg < legs.size(); ++leg, --from_end) {
    for (const std::size_t buffer : touched[leg]) {
      if (holds_weights(buffer)) legs[leg].reads.push_back(parameter_of(buffer));
      if (!holds_weights(buffer) && begun.insert(buffer).second)
        legs[leg].begins.push_back(parameter_of(buffer));
    }
    for (const std::size_t buffer : touched[from_end]) {
      if (!holds_weights(buffer) && finished.insert(buffer).second)
        legs[from_end].finishes.push_back(parameter_of(buffer));
    }
  }
  return legs;
}

std::size_t lane_floats(const ir::Plan& plan, const ModelGraph& model) {
  if (!model.streams) return plan.lanes.floats + model.weights.dense_size;
  std::size_t most = 0;
  std::size_t open = 0;
  for (const Leg& leg : legs_of(plan, model.weights)) {
    most = std::max(most, open += floats_of(leg.begins, model.weights));
    open -= floats_of(leg.finishes, model.weights);
  }
  return plan.lanes.floats + most;
}

std::size_t weights_in_hand(const ir::Plan& plan, const WeightLayout& layout) {
  std::size_t most = 0;
  std::size_t last = 0;
  for (const Leg& leg : legs_of(plan, layout)) {
    const std::size_t floats = floats_of(leg.reads, layout);
    most = std::max(most, std::exchange(last, floats) + floats);
  }
  return most;
}

}  // namespace lockstep
