// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#undef LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#else
#define LOCKSTEP_OPS_CPU_ELEMENTWISE_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <algorithm>
#include <limits>

#include "ops/kernels/cpu/functions-inl.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Highway's own functions keep the bits the same whichever C library a host has, but do not pass NaN on.
HWY_INLINE Vector keep_nan(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

// For x <= 0.
HWY_INLINE Vector exp_of_negative(Vector x) { return keep_nan(x, hn::CallExp(Floats(), x)); }

// `decayed` is exp(-|x|).
HWY_INLINE Vector sigmoid(Vector x, Vector decayed) {
  return hn::Div(hn::IfThenElse(hn::Lt(x, zeros()), decayed, splat(1)), hn::Add(splat(1), decayed));
}

template <class Function>
HWY_INLINE void map_rows(ConstMatrix x, Matrix y, Rows rows, const Function& function) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(y.width, [&](auto at) { at.store(function(at.load(x.row(r))), y.row(r)); });
  }
}

template <class Function>
HWY_INLINE void zip_rows(ConstMatrix a, ConstMatrix b, Matrix y, Rows rows, const Function& function) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(y.width, [&](auto at) { at.store(function(at.load(a.row(r)), at.load(b.row(r))), y.row(r)); });
  }
}

// Applies one of functions.h to each element. The compiler turns the loop back into vector instructions.
template <float (*kFunction)(float)>
HWY_INLINE HWY_FLATTEN Vector each_element(Vector x) {
  HWY_ALIGN float elements[kWidth];
  hn::Store(x, Floats(), elements);
  for (float& element : elements) element = kFunction(element);
  return hn::Load(Floats(), elements);
}

inline void map(const kernel::Map& args, Rows rows) {
  const auto apply = [&](const auto& function) { map_rows(args.x, args.y, rows, function); };
  switch (args.function) {
    case kernel::Function::kIdentity:
      return apply([](Vector x) { return x; });
    case kernel::Function::kRelu:
      return apply([](Vector x) { return relu(x); });
    case kernel::Function::kSigmoid:
      return apply([](Vector x) { return sigmoid(x, exp_of_negative(hn::Neg(hn::Abs(x)))); });
    case kernel::Function::kTanh:
      return apply([](Vector x) { return keep_nan(x, hn::CallTanh(Floats(), x)); });
    case kernel::Function::kGelu:
      return apply([](Vector x) { return gelu(x).value; });
    case kernel::Function::kExp:
      return apply([](Vector x) { return each_element<kernel::exponential>(x); });
    case kernel::Function::kLog:
      return apply([](Vector x) { return each_element<kernel::logarithm>(x); });
    case kernel::Function::kSqrt:
      return apply([](Vector x) { return hn::Sqrt(x); });
    case kernel::Function::kTruncate:
      return apply([](Vector x) { return hn::Trunc(x); });
  }
}

inline void map_backward(const kernel::MapBackward& args, Rows rows) {
  const auto apply = [&](const auto& function) { zip_rows(args.y, args.dy, args.dx, rows, function); };
  switch (args.function) {
    case kernel::Function::kRelu:
      return apply([](Vector y, Vector dy) { return hn::IfThenElseZero(hn::Gt(y, zeros()), dy); });
    case kernel::Function::kSigmoid:
      return apply([](Vector y, Vector dy) { return hn::Mul(dy, hn::Mul(y, hn::Sub(splat(1), y))); });
    case kernel::Function::kTanh:
      return apply([](Vector y, Vector dy) { return hn::Mul(dy, hn::NegMulAdd(y, y, splat(1))); });
    case kernel::Function::kGelu:
      return zip_rows(args.x, args.dy, args.dx, rows,
                      [](Vector x, Vector dy) { return hn::Mul(dy, gelu(x).slope); });
    default:
      return map({kernel::Function::kIdentity, args.dy, args.dx}, rows);
  }
}

inline void combine(const kernel::Combine& args, Rows rows) {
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

inline void select(const kernel::Select& args, Rows rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(args.y.width, [&](auto at) {
      const auto fails = hn::Eq(at.load(args.condition.row(r)), zeros());
      at.store(hn::IfThenElse(fails, at.load(args.b.row(r)), at.load(args.a.row(r))), args.y.row(r));
    });
  }
}

inline void dropout(const kernel::Dropout& args, Rows rows) {
  const kernel::Noise noise = args.noise;
  for (std::size_t r = rows.begin; r < rows.end; ++r)
    store_dropped(noise, args.y, r, [x = args.x.row(r)](auto at) { return at.load(x); });
}

inline void activate(const kernel::Linear& args, Rows rows) {
  const kernel::Noise noise = args.noise;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const float* y = args.y.row(r);
    if (args.activation == kernel::Function::kRelu) {
      store_dropped(noise, args.y, r, [&](auto at) { return relu(at.load(y)); });
    } else if (args.activation == kernel::Function::kGelu) {
      float* slopes = args.slopes.data == nullptr ? nullptr : args.slopes.row(r);
      store_dropped(noise, args.y, r, [&](auto at) {
        const Gelu result = gelu(at.load(y));
        if (slopes != nullptr) at.store(result.slope, slopes);
        return result.value;
      });
    } else {
      drop_in_place(noise, args.y, r);
    }
  }
}

inline void mask_and_add(const kernel::LinearBackward& args, Rows rows) {
  constexpr std::size_t kRowsAhead = 4;
  float* sums = args.dbias.first;
  const Matrix dy = args.dy;
  const bool masked = args.activation == kernel::Function::kRelu;
  const bool activated = args.activation != kernel::Function::kIdentity;
  const ConstMatrix kept = masked ? args.y : args.slopes;
  const Vector keep_scale = splat(args.noise.keep_scale);

  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const std::size_t ahead = std::min(r + kRowsAhead, rows.end - 1);
    across(dy.width, [&](auto at) {
      __builtin_prefetch(dy.row(ahead) + at.column, 0, 2);
      Vector gradient = at.load(dy.row(r));
      if (activated) {
        __builtin_prefetch(kept.row(ahead) + at.column, 0, 2);
        const Vector past = at.load(kept.row(r));
        gradient = masked ? hn::IfThenElseZero(hn::Gt(past, zeros()), hn::Mul(gradient, keep_scale))
                          : hn::Mul(gradient, past);
        at.store(gradient, dy.row(r));
      }
      at.store(hn::Add(at.load(sums), gradient), sums);
    });
  }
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

// The losses with one score, a vector of samples at a time.
inline void scalar_loss(const kernel::Loss& args, Rows rows) {
  for (std::size_t first = rows.begin; first < rows.end; first += kWidth) {
    const Tail at{0, std::min(kWidth, rows.end - first)};
    HWY_ALIGN float column[kWidth] = {};
    for (std::size_t i = 0; i < at.count; ++i) column[i] = args.scores(first + i, 0);
    const Vector score = at.load(column);
    const Vector label = at.load(args.labels + first);
    Vector gradient = hn::Sub(score, label);
    if (args.objective == kernel::Objective::kSquared) {
      at.store(hn::Mul(gradient, gradient), args.losses + first);
      gradient = hn::Add(gradient, gradient);
    } else {
      const Vector decayed = exp_of_negative(hn::Neg(hn::Abs(score)));
      const Vector hinge = hn::NegMulAdd(score, label, relu(score));
      at.store(hn::Add(hinge, hn::CallLog1p(Floats(), decayed)), args.losses + first);
      gradient = hn::Sub(sigmoid(score, decayed), label);
    }
    at.store(hn::Mul(gradient, splat(args.gradient_scale)), column);
    for (std::size_t i = 0; i < at.count; ++i) args.dscores(first + i, 0) = column[i];
  }
}

// Returns the loss.
inline float softmax_loss(const float* scores, std::size_t classes, std::size_t label, float gradient_scale,
                          float* dscores) {
  Vector most = splat(scores[0]);
  across(classes, [&](auto at) {
    most = hn::Max(most, hn::IfThenElse(hn::Eq(at.trim(splat(1)), zeros()), most, at.load(scores)));
  });
  const float largest = hn::ReduceMax(Floats(), most);
  Vector partial = zeros();
  across(classes, [&](auto at) {
    at.store(exp_of_negative(hn::Sub(at.load(scores), splat(largest))), dscores);
    partial = hn::Add(partial, at.load(dscores));
  });
  const Vector total = hn::SumOfLanes(Floats(), partial);
  const Vector scale = hn::Div(splat(gradient_scale), total);
  across(classes, [&](auto at) { at.store(hn::Mul(at.load(dscores), scale), dscores); });
  dscores[label] -= gradient_scale;
  return hn::GetLane(keep_nan(total, hn::CallLog(Floats(), total))) + (largest - scores[label]);
}

inline void softmax_loss(const kernel::Loss& args, std::size_t r) {
  const std::size_t classes = args.scores.width / args.positions;
  const auto positions = static_cast<float>(args.positions);
  double total = 0;
  for (std::size_t position = 0; position < args.positions; ++position) {
    total += softmax_loss(args.scores.row(r) + position * classes, classes,
                          static_cast<std::size_t>(args.labels[r * args.positions + position]),
                          args.gradient_scale / positions, args.dscores.row(r) + position * classes);
  }
  args.losses[r] = static_cast<float>(total / positions);
}

inline void loss(const kernel::Loss& args, Rows rows) {
  const std::size_t padding = std::clamp(args.samples, rows.begin, rows.end);
  if (args.objective == kernel::Objective::kSoftmax) {
    for (std::size_t r = rows.begin; r < padding; ++r) softmax_loss(args, r);
  } else {
    scalar_loss(args, {rows.begin, padding});
  }
  for (std::size_t r = rows.begin; args.weights != nullptr && r < padding; ++r) {
    float* dscores = args.dscores.row(r);
    const Vector weight = splat(args.weights[r]);
    across(args.dscores.width, [&](auto at) { at.store(hn::Mul(at.load(dscores), weight), dscores); });
    args.losses[r] *= args.weights[r];
  }
  for (std::size_t r = padding; r < rows.end; ++r) clear_row(args.dscores.row(r), args.dscores.width);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
