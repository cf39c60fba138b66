// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_LOSS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_LOSS_INL_H
#undef LOCKSTEP_OPS_CPU_LOSS_INL_H
#else
#define LOCKSTEP_OPS_CPU_LOSS_INL_H
#endif

#include <algorithm>

#include "ops/kernels/cpu/real-inl.h"
#include "ops/kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// The losses with one score, a vector of samples at a time.
inline void scalar_loss(const kernel::Loss& args, Range rows) {
  for (std::size_t first = rows.begin; first < rows.end; first += kWidth) {
    const Tail at{0, std::min(kWidth, rows.end - first)};
    HWY_ALIGN float column[kWidth] = {};
    for (std::size_t i = 0; i < at.count; ++i) column[i] = args.scores(first + i, 0);
    const Vector score = at.load(column);
    const Vector label = at.load(args.labels + first);
    const Vector weight = args.weights == nullptr ? splat(1) : at.load(args.weights + first);
    const Sloped loss = args.objective == kernel::Objective::kSquared ? squared_loss(score, label)
                                                                      : logistic_loss(score, label);
    at.store((loss.value * weight).vector, args.losses + first);
    at.store((loss.slope * args.gradient_scale * weight).vector, column);
    for (std::size_t i = 0; i < at.count; ++i) args.dscores(first + i, 0) = column[i];
  }
}

// Returns the loss.
inline float softmax_loss(const float* scores, std::size_t classes, std::size_t label, float scale,
                          float* dscores) {
  Vector most = splat(scores[0]);
  across(classes, [&](auto at) {
    most = hn::Max(most, hn::IfThenElse(hn::FirstN(Floats(), at.size()), at.load(scores), most));
  });
  const float largest = hn::ReduceMax(Floats(), most);
  const float total = row_sum(classes, [&](auto at) {
    const Vector share = decay(Real(at.load(scores)) - largest).vector;
    at.store(share, dscores);
    return share;
  });
  const Vector factor = splat(scale / total);
  across(classes, [&](auto at) { at.store(hn::Mul(at.load(dscores), factor), dscores); });
  dscores[label] -= scale;
  return hn::GetLane(logarithm(total).vector) + (largest - scores[label]);
}

inline void softmax_loss(const kernel::Loss& args, std::size_t r) {
  const std::size_t classes = args.scores.width / args.positions;
  const auto positions = static_cast<float>(args.positions);
  const float scale = args.gradient_scale / positions * args.weight(r);
  HWY_ALIGN float strands[kernel::kStrands] = {};
  for (std::size_t position = 0; position < args.positions; ++position) {
    const float loss = softmax_loss(args.scores.row(r) + position * classes, classes,
                                    static_cast<std::size_t>(args.labels[r * args.positions + position]),
                                    scale, args.dscores.row(r) + position * classes);
    strands[position % kernel::kStrands] += loss * args.weight(r) / positions;
  }
  args.losses[r] = row_sum(kernel::kStrands, [&](auto at) { return at.load(strands); });
}

inline void loss(const kernel::Loss& args, Range rows) {
  const std::size_t padding = std::clamp(args.samples, rows.begin, rows.end);
  if (args.objective == kernel::Objective::kSoftmax) {
    for (std::size_t r = rows.begin; r < padding; ++r) softmax_loss(args, r);
  } else {
    scalar_loss(args, {rows.begin, padding});
  }
  for (std::size_t r = padding; r < rows.end; ++r) clear_row(args.dscores.row(r), args.dscores.width);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
