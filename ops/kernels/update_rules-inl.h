// The optimizers' arithmetic, written once for every device. It has no include guard: update_rule.h includes
// it with `Real` as a float, for the reference and the GPU, and cpu/owner_simd.cc with `Real` as a vector,
// once for each instruction set. So a rule does not branch on a Real, and uses only +, -, *, / and the
// functions of functions.h.
//
// A rule's next() returns the new weight, and updates its kStates values of `state`, which start at zero.

// What most rules have in common.
template <unsigned kCount>
struct Keeps {
  static constexpr unsigned kStates = kCount;  // For each weight.
  static constexpr bool kRowwise = false;      // Whether state[0] is the row's: see accumulate_row().
};

LOCKSTEP_INLINE Real adaptive_step(const kernel::UpdateStep& step, Real weight, Real direction,
                                   Real squares) {
  return weight - step.rate * direction / (square_root(squares) + step.epsilon);
}

struct Sgd : Keeps<0> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight,
                                   Real* /*state*/) {
    return weight - step.rate * gradient;
  }
};

struct Momentum : Keeps<1> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real velocity = state[0] = step.decay1 * state[0] + gradient;
    return weight - step.rate * velocity;
  }
};

struct Adagrad : Keeps<1> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real squares = state[0] = state[0] + gradient * gradient;
    return adaptive_step(step, weight, gradient, squares);
  }
};

struct RowwiseAdagrad : Keeps<0> {
  static constexpr bool kRowwise = true;

  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight,
                                   const Real* state) {
    return adaptive_step(step, weight, gradient, state[0]);
  }
};

struct Adam : Keeps<2> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real mean = state[0] = step.decay1 * state[0] + step.gain1 * gradient;
    const Real squares = state[1] = step.decay2 * state[1] + step.gain2 * (gradient * gradient);
    return adaptive_step(step, weight, mean, squares);
  }
};

// FTRL-Proximal with the learning rate folded into `linear`, so that a schedule rescales steps and not
// weights. Without penalties it moves as Adagrad does, from any initial weight.
struct Ftrl : Keeps<2> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real before = where(equal(state[1], 0.0F), 0.0F, square_root(state[1]) + step.epsilon);
    const Real squares = state[1] = state[1] + gradient * gradient;
    const Real after = square_root(squares) + step.epsilon;
    const Real linear = state[0] + (step.rate * gradient - (after - before) * weight);
    const Real solved = (with_sign_of(step.l1, linear) - linear) / (after + step.l2);
    const auto untouched = equal(squares, 0.0F);
    state[0] = where(untouched, state[0], linear);
    return where(untouched, weight, where(at_most(magnitude(linear), step.l1), 0.0F, solved));
  }
};

struct RmsProp : Keeps<1> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real squares = state[0] = step.decay2 * state[0] + step.gain2 * (gradient * gradient);
    return adaptive_step(step, weight, gradient, squares);
  }
};

// As in PyTorch, the velocity sums gradients that are already divided, and the learning rate is not in it.
struct RmsPropWithMomentum : Keeps<2> {
  LOCKSTEP_INLINE static Real next(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
    const Real squares = state[0] = step.decay2 * state[0] + step.gain2 * (gradient * gradient);
    const Real velocity = state[1] =
        step.decay1 * state[1] + gradient / (square_root(squares) + step.epsilon);
    return weight - step.rate * velocity;
  }
};

// Clipping and weight decay are the same for every rule.
LOCKSTEP_INLINE Real effective_gradient(const kernel::UpdateStep& step, Real gradient, Real weight) {
  return gradient * step.clip_factor + step.weight_decay * weight;
}

template <class AnyRule>
LOCKSTEP_INLINE Real updated(const kernel::UpdateStep& step, Real gradient, Real weight, Real* state) {
  return AnyRule::next(step, effective_gradient(step, gradient, weight), weight * step.shrink, state);
}

using All =
    kernel::RuleList<Sgd, Momentum, Adagrad, RowwiseAdagrad, Adam, Ftrl, RmsProp, RmsPropWithMomentum>;
