#pragma once

#include <cmath>

#include "ops/kernels/owner_kernels.h"

// The optimizers' arithmetic for one weight. The reference and the GPU call it; the CPU's vector form repeats
// it.
namespace lockstep::kernel {

LOCKSTEP_HOST_DEVICE inline float effective_gradient(const UpdateStep& step, float gradient, float weight) {
  return gradient * step.clip_factor + step.weight_decay * weight;
}

// FTRL-Proximal with the rate folded into `linear`, so that a schedule rescales steps and not weights.
// Without penalties it moves as Adagrad does, from any initial weight.
LOCKSTEP_HOST_DEVICE inline float ftrl(const UpdateStep& step, float gradient, float weight, float& linear,
                                       float& squares) {
  const float before = squares == 0 ? 0.0F : sqrtf(squares) + step.epsilon;
  squares += gradient * gradient;
  if (squares == 0) return weight;
  const float after = sqrtf(squares) + step.epsilon;
  linear += step.rate * gradient - (after - before) * weight;
  if (fabsf(linear) <= step.l1) return 0;
  return (copysignf(step.l1, linear) - linear) / (after + step.l2);
}

// For the row-wise rule, the state must already include this step: see accumulate_row().
LOCKSTEP_HOST_DEVICE inline void update_weight(const UpdateStep& step, float raw_gradient, float* row,
                                               std::size_t column, std::size_t state_stride) {
  float* weight = row + column;
  const float gradient = effective_gradient(step, raw_gradient, *weight);
  const float shrunk = *weight * step.shrink;
  switch (step.rule) {
    case Rule::kSgd:
      *weight = shrunk - step.rate * gradient;
      break;
    case Rule::kMomentum: {
      float& velocity = weight[state_stride];
      velocity = step.decay1 * velocity + gradient;
      *weight = shrunk - step.rate * velocity;
      break;
    }
    case Rule::kAdagrad: {
      float& squares = weight[state_stride];
      squares += gradient * gradient;
      *weight = shrunk - step.rate * gradient / (sqrtf(squares) + step.epsilon);
      break;
    }
    case Rule::kRowwiseAdagrad:
      *weight = shrunk - step.rate * gradient / (sqrtf(row[state_stride]) + step.epsilon);
      break;
    case Rule::kAdam: {
      float& mean = weight[state_stride];
      float& squares = weight[2 * state_stride];
      mean = step.decay1 * mean + step.gain1 * gradient;
      squares = step.decay2 * squares + step.gain2 * (gradient * gradient);
      *weight = shrunk - step.rate * mean / (sqrtf(squares) + step.epsilon);
      break;
    }
    case Rule::kFtrl:
      *weight = ftrl(step, gradient, *weight, weight[state_stride], weight[2 * state_stride]);
      break;
  }
}

// Adds the mean of the row's squared gradients to the row-wise state, summing from left to right.
LOCKSTEP_HOST_DEVICE inline void accumulate_row(const UpdateStep& step, const float* gradients, float* row,
                                                std::size_t width, std::size_t state_stride) {
  float squares = 0;
  for (std::size_t column = 0; column < width; ++column) {
    const float gradient = effective_gradient(step, gradients[column], row[column]);
    squares += gradient * gradient;
  }
  row[state_stride] += squares / static_cast<float>(width);
}

}  // namespace lockstep::kernel
