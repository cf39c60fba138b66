#include "store/optimizers/kinds.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "ops/kernels/update_rule.h"

namespace lockstep::optimizers {
namespace {

namespace rules = kernel::rules;
using kernel::kRule;

template <class AnyRule>
kernel::Rule always(const OptimizerSettings& /*settings*/, WeightKind /*weights*/) {
  return kRule<AnyRule>;
}

template <class Plain, class WithMomentum>
kernel::Rule by_momentum(const OptimizerSettings& settings, WeightKind /*weights*/) {
  return settings.momentum > 0 ? kRule<WithMomentum> : kRule<Plain>;
}

template <class ForDense, class ForTables>
kernel::Rule by_weights(const OptimizerSettings& /*settings*/, WeightKind weights) {
  return weights == WeightKind::kTable ? kRule<ForTables> : kRule<ForDense>;
}

double power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

void prepare_adam(const OptimizerKind::Update& update, kernel::UpdateStep& step) {
  const auto [beta1, beta2] = update.settings.betas;
  const double correction = std::sqrt(1 - power(beta2, update.number));
  step.rate = static_cast<float>(update.rate * correction / (1 - power(beta1, update.number)));
  // PyTorch's Adam adds epsilon after the correction, and its SparseAdam before.
  if (update.weights == WeightKind::kDense)
    step.epsilon = static_cast<float>(update.settings.epsilon * correction);
  step.decay1 = static_cast<float>(beta1);
  step.gain1 = static_cast<float>(1 - beta1);
  step.decay2 = static_cast<float>(beta2);
  step.gain2 = static_cast<float>(1 - beta2);
}

// The second beta is PyTorch's alpha. The first is not read, since no mean of the gradients is kept.
void prepare_rmsprop(const OptimizerKind::Update& update, kernel::UpdateStep& step) {
  step.decay2 = static_cast<float>(update.settings.betas[1]);
  step.gain2 = static_cast<float>(1 - update.settings.betas[1]);
}

constexpr OptimizerKind kKinds[] = {
    {.name = "sgd", .has_momentum = true, .rule = by_momentum<rules::Sgd, rules::Momentum>},
    {.name = "adagrad", .step_size = StepSize::kShrinking, .epsilon = 1e-10, .rule = always<rules::Adagrad>},
    {.name = "adam",
     .step_size = StepSize::kSteady,
     .betas = {{0.9, 0.999}},
     .epsilon = 1e-8,
     .rule = always<rules::Adam>,
     .prepare = prepare_adam},
    {.name = "adamw",
     .step_size = StepSize::kSteady,
     .betas = {{0.9, 0.999}},
     .epsilon = 1e-8,
     .weight_decay = 0.01,
     .decouples_decay = true,
     .rule = always<rules::Adam>,
     .prepare = prepare_adam},
    {.name = "ftrl",
     .step_size = StepSize::kShrinking,
     .epsilon = 1e-10,
     .has_penalties = true,
     .rule = always<rules::Ftrl>},
    {.name = "rowwise_adagrad",
     .step_size = StepSize::kShrinking,
     .epsilon = 1e-10,
     .rule = by_weights<rules::Adagrad, rules::RowwiseAdagrad>},
    {.name = "rmsprop",
     .step_size = StepSize::kSteady,
     .has_momentum = true,
     .betas = {{0, 0.99}},
     .epsilon = 1e-8,
     .rule = by_momentum<rules::RmsProp, rules::RmsPropWithMomentum>,
     .prepare = prepare_rmsprop},
};

}  // namespace

std::span<const std::string_view> optimizer_names() {
  static constexpr auto kNames = [] {
    std::array<std::string_view, std::size(kKinds)> names;
    std::ranges::transform(kKinds, names.begin(), &OptimizerKind::name);
    return names;
  }();
  return kNames;
}

const OptimizerKind& optimizer_kind(std::string_view name, const Origin& where) {
  const auto* found = std::ranges::find(kKinds, name, &OptimizerKind::name);
  if (found != std::end(kKinds)) return *found;
  const std::vector<std::string> known(optimizer_names().begin(), optimizer_names().end());
  throw bad_input(where, "there is no optimizer " + quoted_text(name), suggest(name, known));
}

// Adding less than 2^103, which is half the last place of the largest float, never gives an infinity. So it
// is enough to bound what one step adds to a weight, and to a sum of squares.
double largest_safe_gradient(const OptimizerSettings& settings) {
  constexpr double kLargestAddend = 0x1p102;
  const StepSize size = optimizer_kind(settings.kind).step_size;
  double gain = 1 / (1 - settings.momentum);
  if (size == StepSize::kSteady) gain /= (1 - settings.betas[0]) * settings.epsilon;
  const double limit = kLargestAddend / std::max(settings.rate * gain, 1.0);
  return size == StepSize::kProportional ? limit : std::min(limit, std::sqrt(kLargestAddend));
}

bool decay_diverges(const OptimizerSettings& settings) {
  const OptimizerKind& kind = optimizer_kind(settings.kind);
  return (kind.step_size == StepSize::kProportional || kind.decouples_decay) &&
         settings.rate * settings.weight_decay >= 2;
}

}  // namespace lockstep::optimizers
