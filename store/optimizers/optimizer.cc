#include "store/optimizers/optimizer.h"

#include <algorithm>
#include <numbers>

#include "base/numeric/elementary.h"
#include "ops/kernels/update_rule.h"

namespace lockstep::optimizers {

Optimizer::Optimizer(OptimizerSettings settings, WeightKind weights, std::uint64_t total_steps,
                     std::uint64_t earlier_updates)
    : settings_(std::move(settings)),
      kind_(&optimizer_kind(settings_.kind)),
      weights_(weights),
      total_steps_(total_steps),
      earlier_updates_(earlier_updates),
      rule_(kind_->rule(settings_, weights)) {}

std::size_t Optimizer::state_floats(std::size_t width) const {
  return kernel::is_rowwise(rule_) ? 1 : kernel::states_of(rule_) * width;
}

double Optimizer::rate_at(std::uint64_t step, std::uint32_t plateaus) const {
  const std::uint64_t warmup = settings_.warmup;
  if (step < warmup) return settings_.rate * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (settings_.schedule == Schedule::kConstant) return settings_.rate;
  if (settings_.schedule == Schedule::kPlateau) {
    double rate = settings_.rate;
    for (; plateaus > 0 && rate > settings_.final_rate; --plateaus)
      rate = std::max(rate * settings_.plateau_factor, settings_.final_rate);
    return rate;
  }
  const double done = static_cast<double>(step - warmup) / static_cast<double>(total_steps_ - warmup);
  const double left =
      settings_.schedule == Schedule::kLinear ? 1 - done : (1 + numeric::cos(std::numbers::pi * done)) / 2;
  return settings_.final_rate + (settings_.rate - settings_.final_rate) * left;
}

kernel::UpdateStep Optimizer::at_rate(double rate, std::uint64_t update, float clip_factor) const {
  const auto single = [](double value) { return static_cast<float>(value); };
  const bool decoupled = kind_->decouples_decay;
  kernel::UpdateStep numbers{.rule = rule_,
                             .clip_factor = clip_factor,
                             .weight_decay = single(decoupled ? 0 : settings_.weight_decay),
                             .shrink = single(decoupled ? 1 - rate * settings_.weight_decay : 1),
                             .rate = single(rate),
                             .epsilon = single(settings_.epsilon),
                             .decay1 = single(settings_.momentum),
                             .l1 = single(rate * settings_.l1),
                             .l2 = single(rate * settings_.l2)};
  if (kind_->prepare != nullptr)
    kind_->prepare({settings_, weights_, rate, earlier_updates_ + update + 1}, numbers);
  return numbers;
}

}  // namespace lockstep::optimizers
