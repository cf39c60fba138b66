// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#undef LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#else
#define LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#endif

#include <algorithm>

#include "ops/kernels/cpu/dropout-inl.h"
#include "ops/kernels/cpu/real-inl.h"
#include "ops/kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

HWY_INLINE Vector keep_nan(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

template <class Function>
HWY_INLINE void map_rows(ConstMatrix x, Matrix y, Range rows, const Function& function) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(y.width, [&](auto at) { at.store(Real(function(at.load(x.row(r)))).vector, y.row(r)); });
  }
}

template <class Function>
HWY_INLINE void zip_rows(ConstMatrix a, ConstMatrix b, Matrix y, Range rows, const Function& function) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(y.width,
           [&](auto at) { at.store(Real(function(at.load(a.row(r)), at.load(b.row(r)))).vector, y.row(r)); });
  }
}

inline void map(const kernel::Map& args, Range rows) {
  const auto apply = [&](const auto& function) { map_rows(args.x, args.y, rows, function); };
  switch (args.function) {
    case kernel::Function::kIdentity:
      return apply([](Vector x) { return x; });
    case kernel::Function::kRelu:
      return apply([](Vector x) { return relu(x); });
    case kernel::Function::kSigmoid:
      return apply([](Vector x) { return sigmoid(x); });
    case kernel::Function::kTanh:
      return apply([](Vector x) { return hyperbolic_tangent(x); });
    case kernel::Function::kGelu:
      return apply([](Vector x) { return gelu(x).value; });
    case kernel::Function::kExactGelu:
      return apply([](Vector x) { return exact_gelu(x).value; });
    case kernel::Function::kExp:
      return apply([](Vector x) { return exponential(x); });
    case kernel::Function::kLog:
      return apply([](Vector x) { return logarithm(x); });
    case kernel::Function::kSqrt:
      return apply([](Vector x) { return hn::Sqrt(x); });
    case kernel::Function::kTruncate:
      return apply([](Vector x) { return hn::Trunc(x); });
  }
}

inline void map_backward(const kernel::MapBackward& args, Range rows) {
  const auto apply = [&](const auto& function) { zip_rows(args.y, args.dy, args.dx, rows, function); };
  switch (args.function) {
    case kernel::Function::kRelu:
      return apply([](Vector y, Vector dy) { return hn::IfThenElseZero(hn::Gt(y, zeros()), dy); });
    case kernel::Function::kSigmoid:
      return apply([](Vector y, Vector dy) { return dy * sigmoid_slope(y); });
    case kernel::Function::kTanh:
      return apply([](Vector y, Vector dy) { return dy * tangent_slope(y); });
    case kernel::Function::kGelu:
      return zip_rows(args.x, args.dy, args.dx, rows, [](Vector x, Vector dy) { return dy * gelu(x).slope; });
    case kernel::Function::kExactGelu:
      return zip_rows(args.x, args.dy, args.dx, rows,
                      [](Vector x, Vector dy) { return dy * exact_gelu(x).slope; });
    default:
      return map({kernel::Function::kIdentity, args.dy, args.dx}, rows);
  }
}

inline void combine(const kernel::Combine& args, Range rows) {
  const auto apply = [&](const auto& function) {
    if (args.b.data != nullptr) return zip_rows(args.a, args.b, args.y, rows, function);
    const Vector b = splat(args.constant);
    map_rows(args.a, args.y, rows, [&](Vector a) { return function(a, b); });
  };
  switch (args.op) {
    case kernel::Operator::kAdd:
      return apply([](Vector a, Vector b) { return hn::Add(a, b); });
    case kernel::Operator::kMultiply:
      return apply([](Vector a, Vector b) { return hn::Mul(a, b); });
    case kernel::Operator::kSubtract:
      return apply([](Vector a, Vector b) { return hn::Sub(a, b); });
    case kernel::Operator::kDivide:
      return apply([](Vector a, Vector b) { return hn::Div(a, b); });
    case kernel::Operator::kMin:
      return apply([](Vector a, Vector b) { return keep_nan(b, hn::IfThenElse(hn::Lt(b, a), b, a)); });
    case kernel::Operator::kMax:
      return apply([](Vector a, Vector b) { return keep_nan(b, hn::IfThenElse(hn::Gt(b, a), b, a)); });
    case kernel::Operator::kEqual:
      return apply([](Vector a, Vector b) { return hn::IfThenElseZero(hn::Eq(a, b), splat(1)); });
    case kernel::Operator::kLess:
      return apply([](Vector a, Vector b) { return hn::IfThenElseZero(hn::Lt(a, b), splat(1)); });
    case kernel::Operator::kLessEqual:
      return apply([](Vector a, Vector b) { return hn::IfThenElseZero(hn::Le(a, b), splat(1)); });
  }
}

inline void select(const kernel::Select& args, Range rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(args.y.width, [&](auto at) {
      const auto fails = hn::Eq(at.load(args.condition.row(r)), zeros());
      at.store(hn::IfThenElse(fails, at.load(args.b.row(r)), at.load(args.a.row(r))), args.y.row(r));
    });
  }
}

inline void dropout(const kernel::Dropout& args, Range rows) {
  const kernel::Noise noise = args.noise;
  for (std::size_t r = rows.begin; r < rows.end; ++r)
    store_dropped(noise, args.y, r, [x = args.x.row(r)](auto at) { return at.load(x); });
}

inline void activate(const kernel::Linear& args, Range rows, Range columns) {
  const kernel::Noise noise = args.noise;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const float* y = args.y.row(r) + columns.begin;
    if (args.activation == kernel::Function::kRelu) {
      store_dropped(noise, args.y, r, columns, [&](auto at) { return relu(at.load(y)).vector; });
    } else if (is_gelu(args.activation)) {
      const bool is_exact = args.activation == kernel::Function::kExactGelu;
      float* slopes = args.slopes.data == nullptr ? nullptr : args.slopes.row(r) + columns.begin;
      store_dropped(noise, args.y, r, columns, [&](auto at) {
        const Sloped result = either_gelu(is_exact, at.load(y));
        if (slopes != nullptr) at.store(result.slope.vector, slopes);
        return result.value.vector;
      });
    } else if (noise.threshold > 0) {
      store_dropped(noise, args.y, r, columns, [&](auto at) { return at.load(y); });
    }
  }
}

inline void activate_backward(const kernel::LinearBackward& args, Range rows, float* band) {
  const Matrix dy = args.dy;
  const bool masked = args.activation == kernel::Function::kRelu;
  const bool activated = args.activation != kernel::Function::kIdentity;
  const ConstMatrix kept = masked ? args.y : args.slopes;
  const Vector keep_scale = splat(args.noise.keep_scale);
  clear_row(band, dy.width);
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    if (!masked) drop_in_place(args.noise, dy, r);
    const std::size_t ahead = std::min(r + 2, dy.rows - 1);
    across(dy.width, [&](auto at) {
      Vector gradient = at.load(dy.row(r));
      if (activated) {
        __builtin_prefetch(kept.row(ahead) + at.column, 0, 2);
        const Vector past = at.load(kept.row(r));
        gradient = masked ? hn::IfThenElseZero(hn::Gt(past, zeros()), hn::Mul(gradient, keep_scale))
                          : hn::Mul(gradient, past);
        at.store(gradient, dy.row(r));
      }
      at.store(hn::Add(at.load(band), gradient), band);
    });
  }
}

inline void sum_bands(ConstMatrix bands, float* sums) {
  across(bands.width, [&](auto at) {
    Vector strands[kernel::kStrands];
    for (Vector& strand : strands) strand = zeros();
    for (std::size_t band = 0; band < bands.rows; ++band) {
      Vector& strand = strands[band % kernel::kStrands];
      strand = hn::Add(strand, at.load(bands.row(band)));
    }
    at.store(fold_in_halves(strands), sums);
  });
}

// The target's rows have room for whole vectors.
inline void round_to_bf16(ConstMatrix source, MatrixView<std::uint16_t> target) {
  const hn::Rebind<hwy::bfloat16_t, Floats> halves;
  for (std::size_t r = 0; r < source.rows; ++r) {
    const float* from = source.row(r);
    auto* to = reinterpret_cast<hwy::bfloat16_t*>(target.row(r));
    across(source.width,
           [&](auto at) { hn::StoreU(hn::DemoteTo(halves, at.load(from)), halves, to + at.column); });
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
