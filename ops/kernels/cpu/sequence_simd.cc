#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/sequence_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/attention-inl.h"
#include "ops/kernels/cpu/dropout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

std::size_t id_at(const kernel::Tokens& tokens, std::size_t row) {
  return static_cast<std::size_t>(tokens.ids(row / tokens.ids.width, row % tokens.ids.width));
}

HWY_INLINE void add_row(const float* from, float* to, std::size_t width) {
  across(width, [&](auto at) { at.store(hn::Add(at.load(to), at.load(from)), to); });
}

void embed_tokens(const kernel::EmbedTokens& args, Range rows) {
  const std::size_t dim = args.y.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const float* token = args.table + id_at(args.tokens, r) * dim;
    const float* position =
        args.positions == nullptr ? nullptr : args.positions + r % args.tokens.ids.width * dim;
    store_dropped(args.tokens.noise, args.y, r, [&](auto at) {
      return position == nullptr ? at.load(token) : hn::Add(at.load(token), at.load(position));
    });
  }
}

void embed_tokens_backward(const kernel::EmbedTokensBackward& args, std::size_t lane) {
  const std::size_t dim = args.dy.width;
  const std::size_t positions = args.tokens.ids.width;
  float* dtable = args.dtable.of_lane(lane);
  float* dpositions = args.dpositions.of_lane(lane);
  if (!args.tied) clear_row(dtable, args.tokens.count * dim);
  if (dpositions != nullptr) clear_row(dpositions, positions * dim);
  for (std::size_t r = lane * args.lane_rows; r < (lane + 1) * args.lane_rows; ++r) {
    drop_in_place(args.tokens.noise, args.dy, r);
    add_row(args.dy.row(r), dtable + id_at(args.tokens, r) * dim, dim);
    if (dpositions != nullptr) add_row(args.dy.row(r), dpositions + r % positions * dim, dim);
  }
}

// A row's mean and deviation. The backward pass works them out again, which is quicker than loading them.
class Standardiser {
 public:
  HWY_INLINE Standardiser(const float* row, std::size_t width, kernel::NormRule rule)
      : row_(row), width_(width) {
    mean_ = rule.centres ? mean_of([&](auto at) { return at.load(row); }) : zeros();
    const Vector variance = mean_of([&](auto at) {
      const Vector centred = hn::Sub(at.load(row), mean_);
      return hn::Mul(centred, centred);
    });
    scale_ = hn::Div(splat(1), hn::Sqrt(hn::Add(variance, splat(rule.epsilon))));
  }

  template <class At>
  HWY_INLINE Vector operator()(At at) const {
    return hn::Mul(hn::Sub(at.load(row_), mean_), scale_);
  }
  HWY_INLINE Vector scale() const { return scale_; }
  template <class Term>
  HWY_INLINE Vector mean_of(const Term& term) const {
    return splat(row_sum(width_, term) / static_cast<float>(width_));
  }

 private:
  const float* row_;
  std::size_t width_;
  Vector mean_;
  Vector scale_;
};

void layer_norm(const kernel::LayerNorm& shared_args, Range rows) {
  const kernel::LayerNorm args = shared_args;  // A copy that stores cannot alias.
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const Standardiser standard(args.x.row(r), args.x.width, args.rule);
    store_dropped(args.noise, args.y, r, [&](auto at) {
      return fused(standard(at), at.load(args.weight), args.bias == nullptr ? zeros() : at.load(args.bias));
    });
  }
}

void layer_norm_backward(const kernel::LayerNormBackward& shared_args, Range rows, float* band) {
  const kernel::LayerNormBackward args = shared_args;
  const std::size_t dim = args.x.width;
  clear_row(band, 2 * dim);
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    drop_in_place(args.noise, args.dy, r);
    const Standardiser standard(args.x.row(r), dim, args.rule);
    const float* dy = args.dy.row(r);
    const float* ahead = args.x.row(std::min(r + 2, args.x.rows - 1));
    const auto scaled = [&](auto at) { return hn::Mul(at.load(dy), at.load(args.weight)); };
    const Vector mean = args.rule.centres ? standard.mean_of(scaled) : zeros();
    const Vector along = standard.mean_of([&](auto at) {
      hwy::Prefetch(ahead + at.column);
      const Vector gradient = at.load(dy);
      const Vector x = standard(at);
      const Vector term = hn::Mul(scaled(at), x);
      at.store(hn::Add(at.load(band), hn::Mul(gradient, x)), band);
      at.store(hn::Add(at.load(band + dim), gradient), band + dim);
      return term;
    });
    if (args.dx.data == nullptr) continue;
    across(dim, [&](auto at) {
      const Vector centred = hn::Sub(hn::Sub(scaled(at), mean), hn::Mul(along, standard(at)));
      at.store(hn::Mul(centred, standard.scale()), args.dx.row(r));
    });
  }
}

void rotate(const kernel::Rotate& shared_args, Range rows) {
  const kernel::Rotate args = shared_args;
  const std::size_t dim = args.head_dim;
  const std::size_t half = dim / 2;
  for (std::size_t head = 0; head < args.y.width / dim; ++head) {
    const kernel::Rotate::Source from = args.source(head);
    for (std::size_t r = rows.begin; r < rows.end; ++r) {
      float* y = args.y.row(r) + head * dim;
      const auto sum = [&, x = args.x.row(r) + from.first](auto at, std::size_t e) {
        Real total = at.load(x + e);
        for (std::size_t i = 1; i < from.heads; ++i) total = total + at.load(x + i * dim + e);
        return total;
      };
      if (!from.turns) {
        across(dim, [&](auto at) { at.store(sum(at, 0).vector, y); });
        continue;
      }
      const float* angles = args.angles.row(r % args.angles.rows);
      across(half, [&](auto at) {
        const Real first = sum(at, 0);
        const Real second = sum(at, half);
        const Real cosine = at.load(angles);
        const Real sine = Real(at.load(angles + half)) * (args.backwards ? -1.0F : 1.0F);
        at.store((first * cosine - second * sine).vector, y);
        at.store((second * cosine + first * sine).vector, y + half);
      });
    }
  }
}

void gate(const kernel::Gate& args, Range rows) {
  const std::size_t width = args.y.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(width, [width, x = args.x.row(r), y = args.y.row(r)](auto at) {
      at.store((silu(at.load(x)).value * at.load(x + width)).vector, y);
    });
  }
}

void gate_backward(const kernel::GateBackward& args, Range rows) {
  const std::size_t width = args.dy.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(width, [width, x = args.x.row(r), dy = args.dy.row(r), dx = args.dx.row(r)](auto at) {
      const Sloped opening = silu(at.load(x));
      const Real gradient = at.load(dy);
      at.store((gradient * (opening.slope * at.load(x + width))).vector, dx);
      at.store((gradient * opening.value).vector, dx + width);
    });
  }
}

const SequenceLoops* sequence_table() {
  static constexpr SequenceLoops kLoops{embed_tokens, embed_tokens_backward, layer_norm, layer_norm_backward,
                                        attention,    attention_backward,    rotate,     gate,
                                        gate_backward};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(sequence_table);
const SequenceLoops& sequence_loops() { return *HWY_DYNAMIC_DISPATCH(sequence_table)(); }

}  // namespace lockstep::cpu
#endif
