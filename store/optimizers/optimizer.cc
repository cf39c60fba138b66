#include "store/optimizers/optimizer.h"

#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

using kernel::Rule;

Rule rule_for(const OptimizerSettings& settings, WeightKind kind) {
  switch (settings.kind) {
    case OptimizerKind::kSgd:
      return settings.momentum > 0 ? Rule::kMomentum : Rule::kSgd;
    case OptimizerKind::kAdagrad:
      return Rule::kAdagrad;
    case OptimizerKind::kRowwiseAdagrad:
      return kind == WeightKind::kTable ? Rule::kRowwiseAdagrad : Rule::kAdagrad;
    case OptimizerKind::kFtrl:
      return Rule::kFtrl;
    case OptimizerKind::kAdam:
    case OptimizerKind::kAdamW:
      break;
  }
  return Rule::kAdam;
}

double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

// The Taylor series, which is exact to rounding for angles up to pi.
double cosine(double angle) {
  double sum = 1;
  for (int order = 32; order > 0; order -= 2) sum = 1 - sum * angle * angle / (order * (order - 1));
  return sum;
}

}  // namespace

Optimizer::Optimizer(const OptimizerSettings& settings, WeightKind kind, std::uint64_t total_steps,
                     std::uint64_t earlier_updates)
    : settings_(settings),
      kind_(kind),
      total_steps_(total_steps),
      earlier_updates_(earlier_updates),
      rule_(rule_for(settings, kind)) {}

std::size_t Optimizer::state_floats(std::size_t width) const {
  if (rule_ == Rule::kSgd) return 0;
  if (rule_ == Rule::kRowwiseAdagrad) return 1;
  return rule_ == Rule::kAdam || rule_ == Rule::kFtrl ? 2 * width : width;
}

double Optimizer::rate_at(std::uint64_t step) const {
  const std::uint64_t warmup = settings_.warmup;
  if (step < warmup) return settings_.rate * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (settings_.schedule == Schedule::kConstant) return settings_.rate;
  const double done = static_cast<double>(step - warmup) / static_cast<double>(total_steps_ - warmup);
  const double left =
      settings_.schedule == Schedule::kLinear ? 1 - done : (1 + cosine(std::numbers::pi * done)) / 2;
  return settings_.final_rate + (settings_.rate - settings_.final_rate) * left;
}

kernel::UpdateStep Optimizer::at(std::uint64_t step, std::uint64_t update, float clip_factor) const {
  const auto single = [](double value) { return static_cast<float>(value); };
  const double rate = rate_at(step);
  const bool decoupled = settings_.kind == OptimizerKind::kAdamW;
  kernel::UpdateStep numbers{.rule = rule_,
                             .clip_factor = clip_factor,
                             .weight_decay = single(decoupled ? 0 : settings_.weight_decay),
                             .shrink = single(decoupled ? 1 - rate * settings_.weight_decay : 1),
                             .rate = single(rate),
                             .epsilon = single(settings_.epsilon),
                             .decay1 = single(settings_.momentum),
                             .l1 = single(rate * settings_.l1),
                             .l2 = single(rate * settings_.l2)};
  if (rule_ != Rule::kAdam) return numbers;
  const auto [beta1, beta2] = settings_.betas;
  const double correction = std::sqrt(1 - power(beta2, earlier_updates_ + update + 1));
  numbers.rate = single(rate * correction / (1 - power(beta1, earlier_updates_ + update + 1)));
  // PyTorch's Adam adds epsilon after the correction, and its SparseAdam before.
  if (kind_ == WeightKind::kDense) numbers.epsilon = single(settings_.epsilon * correction);
  numbers.decay1 = single(beta1);
  numbers.gain1 = single(1 - beta1);
  numbers.decay2 = single(beta2);
  numbers.gain2 = single(1 - beta2);
  return numbers;
}

}  // namespace lockstep
