#include <cmath>

#include "ops/fused/ops.h"

namespace lockstep::ir {

kernel::Noise noise_at(kernel::Noise noise, const LaneRange& range) {
  if (!range.training) return {};
  noise.step = range.feed->step;
  noise.first_place = static_cast<std::uint32_t>(
      range.sequence != nullptr ? range.sequence->first_place : range.feed->first_place + range.first_row);
  return noise;
}

kernel::Noise noise_of(double rate, std::uint64_t stream) {
  constexpr double kDraws = 65536;
  const double threshold = std::min(std::round(rate * kDraws), kDraws - 1);
  return {.key = stream,
          .threshold = static_cast<std::uint32_t>(threshold),
          .keep_scale = static_cast<float>(kDraws / (kDraws - threshold))};
}

Value dropout(Value x, const kernel::Noise& noise) {
  Dropout dropout;
  dropout.noise = noise;
  x = per_sample(x);
  return emit(dropout, {x}, x.type());
}

Values Dropout::gradients(const Derivation& node) const {
  return {emit(*this, {node.dy[0]}, node.dy[0].type())};
}

void Dropout::run(const Launch& launch) const {
  launch.kernels.run(kernel::Dropout{launch.x[0], launch.y[0], noise_at(noise, launch.range)});
}

}  // namespace lockstep::ir
