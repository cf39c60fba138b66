#include "base/prefetch.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/simd_targets.h"
#include "ops/kernels/update_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/owner_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

template <class Tag>
HWY_INLINE float fold_in_halves(Tag /*tag*/, hn::Vec<Tag> partials) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(partials);
  } else {
    const hn::Half<Tag> half;
    return fold_in_halves(half, hn::Add(hn::LowerHalf(half, partials), hn::UpperHalf(half, partials)));
  }
}

void squared_norms(const kernel::SquaredNorms& args, Rows rows) {
  constexpr std::size_t kVectors = kernel::kNormPartials / kWidth;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    Vector partials[kVectors];
    for (Vector& partial : partials) partial = zeros();
    across(args.x.width, [&](auto at) {
      const Vector x = at.load(args.x.row(r));
      Vector& partial = partials[at.column / kWidth % kVectors];
      partial = hn::Add(partial, hn::Mul(x, x));
    });
    for (std::size_t half = kVectors / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) partials[i] = hn::Add(partials[i], partials[i + half]);
    }
    args.norms[r] = fold_in_halves(Floats(), partials[0]);
  }
}

void new_row(kernel::RowInit init, std::uint64_t id, float* row, std::size_t width) {
  const hn::RebindToSigned<Floats> integers;
  HWY_ALIGN std::uint32_t words[4 * kWidth];
  across(width, [&](auto at) {
    const std::size_t offset = at.column % (4 * kWidth);
    if (offset == 0) philox_blocks(init.key, at.column / 4, 0, id, words);
    const auto top_bits = hn::ShiftRight<8>(hn::BitCast(integers, hn::Load(Words(), words + offset)));
    at.store(hn::Mul(splat(init.scale), hn::Mul(hn::ConvertTo(Floats(), top_bits), splat(0x1p-23F))), row);
  });
}

// Calls work(r) for each of the rows, whose first `floats` lie anywhere in memory or nowhere.
template <class Work>
HWY_INLINE void in_bursts(const float* const* addresses, Rows rows, std::size_t floats, const Work& work) {
  constexpr std::size_t kBurstRows = 256;
  const std::size_t enough = HWY_MIN(floats, kFetchedFloats);
  for (std::size_t first = rows.begin; first < rows.end; first += kBurstRows) {
    const std::size_t end = HWY_MIN(first + kBurstRows, rows.end);
    for (std::size_t column = 0; column < enough; column += kLine) {
      for (std::size_t r = first; r < end; ++r) {
        if (addresses[r] != nullptr) prefetch_far(addresses[r] + column);
      }
    }
    for (std::size_t r = first; r < end; ++r) work(r);
  }
}

void read_rows(const kernel::ReadRows& args, Rows rows) {
  const Matrix y = args.y;
  in_bursts(args.rows, rows, y.width, [&](std::size_t r) {
    if (args.rows[r] == nullptr) {
      new_row(args.init, args.ids[r], y.row(r), y.width);
    } else if (y.width == 1) {
      *y.row(r) = *args.rows[r];  // A masked load would fetch the next line too.
    } else {
      copy_row(args.rows[r], y.row(r), y.width);
    }
  });
}

void write_rows(const kernel::WriteRows& args, Rows rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) copy_row(args.x.row(r), args.rows[r], args.x.width);
}

// kernel::ftrl(), a vector at a time.
template <class At>
HWY_INLINE Vector ftrl(const kernel::UpdateStep& step, Vector gradient, Vector weight, float* linears,
                       float* square_sums, At at) {
  const Vector old_squares = at.load(square_sums);
  const Vector squares = hn::Add(old_squares, hn::Mul(gradient, gradient));
  const Vector before =
      hn::IfThenZeroElse(hn::Eq(old_squares, zeros()), hn::Add(hn::Sqrt(old_squares), splat(step.epsilon)));
  const Vector after = hn::Add(hn::Sqrt(squares), splat(step.epsilon));
  const Vector old_linear = at.load(linears);
  const Vector linear = hn::Add(
      old_linear, hn::Sub(hn::Mul(splat(step.rate), gradient), hn::Mul(hn::Sub(after, before), weight)));
  const Vector solved =
      hn::Div(hn::Sub(hn::CopySign(splat(step.l1), linear), linear), hn::Add(after, splat(step.l2)));
  const auto untouched = hn::Eq(squares, zeros());
  at.store(squares, square_sums);
  at.store(hn::IfThenElse(untouched, old_linear, linear), linears);
  return hn::IfThenElse(untouched, weight,
                        hn::IfThenZeroElse(hn::Le(hn::Abs(linear), splat(step.l1)), solved));
}

// kernel::update_weight(), a vector at a time.
template <kernel::Rule kRule, class At>
HWY_INLINE Vector updated(const kernel::UpdateStep& step, Vector raw_gradient, float* row,
                          std::size_t state_stride, At at) {
  const Vector weight = at.load(row);
  const Vector gradient =
      hn::Add(hn::Mul(raw_gradient, splat(step.clip_factor)), hn::Mul(splat(step.weight_decay), weight));
  const Vector shrunk = hn::Mul(weight, splat(step.shrink));
  const auto keep = [&](std::size_t state, Vector value) {
    at.store(value, row + state * state_stride);
    return value;
  };
  const auto decayed = [&](std::size_t state, float decay) {
    return hn::Mul(splat(decay), at.load(row + state * state_stride));
  };
  const auto adaptive = [&](Vector direction, Vector squares) {
    return hn::Sub(shrunk, hn::Div(hn::Mul(splat(step.rate), direction),
                                   hn::Add(hn::Sqrt(squares), splat(step.epsilon))));
  };
  if constexpr (kRule == kernel::Rule::kSgd) {
    return hn::Sub(shrunk, hn::Mul(splat(step.rate), gradient));
  } else if constexpr (kRule == kernel::Rule::kMomentum) {
    return hn::Sub(shrunk, hn::Mul(splat(step.rate), keep(1, hn::Add(decayed(1, step.decay1), gradient))));
  } else if constexpr (kRule == kernel::Rule::kAdagrad) {
    return adaptive(gradient, keep(1, hn::Add(at.load(row + state_stride), hn::Mul(gradient, gradient))));
  } else if constexpr (kRule == kernel::Rule::kRowwiseAdagrad) {
    return adaptive(gradient, splat(row[state_stride]));
  } else if constexpr (kRule == kernel::Rule::kAdam) {
    return adaptive(
        keep(1, hn::Add(decayed(1, step.decay1), hn::Mul(splat(step.gain1), gradient))),
        keep(2, hn::Add(decayed(2, step.decay2), hn::Mul(splat(step.gain2), hn::Mul(gradient, gradient)))));
  } else {
    return ftrl(step, gradient, weight, row + state_stride, row + 2 * state_stride, at);
  }
}

template <kernel::Rule kRule>
void update_by(const kernel::Update& shared_args, Rows rows) {
  kernel::Update args = shared_args;  // A copy that stores cannot alias,
  args.step.rule = kRule;             // and whose rule the compiler knows.
  const std::size_t width = args.gradients.width;
  // A table's rows have their state beside them.
  const bool state_adjoins = kRule != kernel::Rule::kSgd && args.state_stride == width;
  in_bursts(args.rows, rows, width + (state_adjoins ? 1 : 0), [&](std::size_t r) {
    float* row = args.rows[r];
    const float* gradients = args.gradients.row(r);
    if (kRule == kernel::Rule::kRowwiseAdagrad)
      kernel::accumulate_row(args.step, gradients, row, width, args.state_stride);
    if (width == 1) {
      // Neighbouring rows this narrow share a vector's span, where masked stores stall the next load.
      kernel::update_weight(args.step, *gradients, row, 0, args.state_stride);
      return;
    }
    across(width, [&](auto at) {
      at.store(updated<kRule>(args.step, at.load(gradients), row, args.state_stride, at), row);
    });
  });
}

void update(const kernel::Update& args, Rows rows) {
  using enum kernel::Rule;
  switch (args.step.rule) {
    case kSgd:
      return update_by<kSgd>(args, rows);
    case kMomentum:
      return update_by<kMomentum>(args, rows);
    case kAdagrad:
      return update_by<kAdagrad>(args, rows);
    case kRowwiseAdagrad:
      return update_by<kRowwiseAdagrad>(args, rows);
    case kAdam:
      return update_by<kAdam>(args, rows);
    case kFtrl:
      return update_by<kFtrl>(args, rows);
  }
}

const OwnerLoops* owner_table() {
  static constexpr OwnerLoops kLoops{squared_norms, read_rows, write_rows, update};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(owner_table);
const OwnerLoops& owner_loops() { return *HWY_DYNAMIC_DISPATCH(owner_table)(); }

}  // namespace lockstep::cpu
#endif
