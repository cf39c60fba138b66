#pragma once

#include <type_traits>

#include "ops/kernels/functions.h"
#include "ops/kernels/owner_kernels.h"

// The rules of update_rules-inl.h for one weight at a time, and the way from a Rule to its type.
namespace lockstep::kernel {

template <class... Rules>
struct RuleList {
  static constexpr std::size_t kSize = sizeof...(Rules);

  template <class Wanted>
  static constexpr Rule find() {
    static_assert((std::is_same_v<Wanted, Rules> || ...), "add the rule to the list in update_rules-inl.h");
    unsigned place = 0;
    static_cast<void>(((std::is_same_v<Wanted, Rules> || (++place, false)) || ...));
    return static_cast<Rule>(place);
  }

  template <class Visit>
  LOCKSTEP_INLINE static void visit(Rule rule, const Visit& visit) {
    unsigned place = 0;
    static_cast<void>(((place++ == static_cast<unsigned>(rule) && (visit(Rules()), true)) || ...));
  }
};

namespace rules {
#include "ops/kernels/update_rules-inl.h"
}  // namespace rules

template <class AnyRule>
inline constexpr Rule kRule = rules::All::find<AnyRule>();

// Calls visit() with an object of the rule's type.
template <class Visit>
LOCKSTEP_INLINE void with_rule(Rule rule, const Visit& visit) {
  rules::All::visit(rule, visit);
}

// How many floats of state it keeps for each weight.
LOCKSTEP_INLINE std::size_t states_of(Rule rule) {
  std::size_t states = 0;
  with_rule(rule, [&](auto found) { states = decltype(found)::kStates; });
  return states;
}

LOCKSTEP_INLINE bool is_rowwise(Rule rule) {
  bool rowwise = false;
  with_rule(rule, [&](auto found) { rowwise = decltype(found)::kRowwise; });
  return rowwise;
}

// A row-wise rule's state must already include this step: see accumulate_row().
template <class AnyRule>
LOCKSTEP_INLINE void update_weight(const UpdateStep& step, float gradient, float* row, std::size_t column,
                                   std::size_t state_stride) {
  float* weight = row + column;
  float state[AnyRule::kStates + 1];
  if (AnyRule::kRowwise) state[0] = row[state_stride];
  for (std::size_t k = 0; k != AnyRule::kStates; ++k) state[k] = weight[(k + 1) * state_stride];
  *weight = rules::updated<AnyRule>(step, gradient, *weight, state);
  for (std::size_t k = 0; k != AnyRule::kStates; ++k) weight[(k + 1) * state_stride] = state[k];
}

// Adds the mean of the row's squared gradients to the row-wise state, summing from left to right.
LOCKSTEP_HOST_DEVICE inline void accumulate_row(const UpdateStep& step, const float* gradients, float* row,
                                                std::size_t width, std::size_t state_stride) {
  float squares = 0;
  for (std::size_t column = 0; column < width; ++column) {
    const float gradient = rules::effective_gradient(step, gradients[column], row[column]);
    squares += gradient * gradient;
  }
  row[state_stride] += squares / static_cast<float>(width);
}

}  // namespace lockstep::kernel
