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

// Writes softmax(scores) times `scale` to `shares`, which may be the scores. Returns the largest score, and
// the logarithm of the sum of the exponentials below it.
HWY_INLINE std::pair<float, float> scaled_softmax(const float* scores, std::size_t count, float scale,
                                                  float* shares) {
  // Several maxima hide the latency of one.
  constexpr std::size_t kWays = 4;
  Vector most[kWays];
  for (Vector& each : most) each = splat(scores[0]);
  std::size_t done = 0;
  for (; done + kWays * kWidth <= count; done += kWays * kWidth) {
    HWY_UNROLL(4)
    for (std::size_t way = 0; way < kWays; ++way)
      most[way] = hn::Max(most[way], Whole{done + way * kWidth}.load(scores));
  }
  Vector all = hn::Max(hn::Max(most[0], most[1]), hn::Max(most[2], most[3]));
  across(count - done, [&](auto at) {
    all = hn::Max(all, hn::IfThenElse(hn::FirstN(Floats(), at.size()), at.load(scores + done), all));
  });
  const float largest = hn::ReduceMax(Floats(), all);
  const float total = row_sum(count, [&](auto at) {
    const Vector share = decay(Real(at.load(scores)) - largest).vector;
    at.store(share, shares);
    return share;
  });
  const Vector factor = splat(scale / total);
  across(count, [&](auto at) { at.store(hn::Mul(at.load(shares), factor), shares); });
  return {largest, hn::GetLane(logarithm(total).vector)};
}

inline void softmax(const kernel::Softmax& shared_args, Range rows) {
  const kernel::Softmax args = shared_args;  // A copy that stores cannot alias.
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    float* x = args.x.row(r);
    if (args.bias != nullptr)
      across(args.x.width, [&](auto at) { at.store(hn::Add(at.load(x), at.load(args.bias)), x); });
    const auto [largest, log_total] = scaled_softmax(x, args.x.width, 1, x);
    args.log_sums(r, 0) = log_total + largest;
  }
}

// Returns the loss.
inline float softmax_loss(const float* scores, std::size_t classes, std::size_t label, float scale,
                          float* dscores) {
  const float own = scores[label];
  const auto [largest, log_total] = scaled_softmax(scores, classes, scale, dscores);
  dscores[label] -= scale;
  return log_total + (largest - own);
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
