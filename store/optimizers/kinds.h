#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "base/error.h"
#include "ops/kernels/owner_kernels.h"
#include "store/optimizers/settings.h"

namespace lockstep::optimizers {

enum class WeightKind : std::uint8_t { kDense, kTable };

// How far a step moves a weight. Default learning rates and the limit on gradients follow from it.
enum class StepSize : std::uint8_t {
  kProportional,  // The learning rate times the gradient, as in SGD.
  kShrinking,     // The learning rate at first, and then ever less, as in Adagrad.
  kSteady,        // About the learning rate throughout, as in Adam.
};

// All that jobs, parameter servers and their clients know of one optimizer. The defaults are PyTorch's.
struct OptimizerKind {
  struct Update {
    const OptimizerSettings& settings;
    WeightKind weights;
    double rate;           // After warm-up and the schedule.
    std::uint64_t number;  // From 1, of those that its state has had.
  };

  std::string_view name;
  StepSize step_size = StepSize::kProportional;

  // The settings that it reads, with their defaults.
  bool has_momentum = false;
  std::optional<std::array<double, 2>> betas;
  double epsilon = 0;  // 0 if it has none.
  bool has_penalties = false;
  double weight_decay = 0;
  bool decouples_decay = false;  // Whether decay shrinks the weight, and is not added to the gradient.

  // Two optimizers with the same rule can go on from each other's state.
  kernel::Rule (*rule)(const OptimizerSettings& settings, WeightKind weights) = nullptr;
  // Sets what the rule needs beyond the settings as they are. It may be null. It calls no C library function
  // whose last bit could differ between hosts.
  void (*prepare)(const Update& update, kernel::UpdateStep& step) = nullptr;

  bool has_epsilon() const { return epsilon > 0; }
};

std::span<const std::string_view> optimizer_names();
// Throws bad_input at `where` if there is none of that name.
const OptimizerKind& optimizer_kind(std::string_view name, const Origin& where = {});

// No number of gradients within this of zero can make a weight or its state infinite.
double largest_safe_gradient(const OptimizerSettings& settings);
// Whether weight decay alone makes the weights grow.
bool decay_diverges(const OptimizerSettings& settings);

}  // namespace lockstep::optimizers
