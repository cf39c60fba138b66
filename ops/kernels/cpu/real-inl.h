// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_REAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_REAL_INL_H
#undef LOCKSTEP_OPS_CPU_REAL_INL_H
#else
#define LOCKSTEP_OPS_CPU_REAL_INL_H
#endif

#include "ops/kernels/cpu/vectors-inl.h"
#include "ops/kernels/functions.h"

// The functions of functions-inl.h, for a vector at a time.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

struct Real {
  Real() = default;
  HWY_INLINE Real(Vector floats) : vector(floats) {}    // NOLINT(google-explicit-constructor)
  HWY_INLINE Real(float each) : vector(splat(each)) {}  // NOLINT(google-explicit-constructor)

  Vector vector;
};

HWY_INLINE Real operator+(Real left, Real right) { return hn::Add(left.vector, right.vector); }
HWY_INLINE Real operator-(Real left, Real right) { return hn::Sub(left.vector, right.vector); }
HWY_INLINE Real operator*(Real left, Real right) { return hn::Mul(left.vector, right.vector); }
HWY_INLINE Real operator/(Real left, Real right) { return hn::Div(left.vector, right.vector); }
HWY_INLINE hn::Mask<Floats> equal(Real left, Real right) { return hn::Eq(left.vector, right.vector); }
HWY_INLINE hn::Mask<Floats> less(Real left, Real right) { return hn::Lt(left.vector, right.vector); }
HWY_INLINE hn::Mask<Floats> at_most(Real left, Real right) { return hn::Le(left.vector, right.vector); }
HWY_INLINE Real where(hn::Mask<Floats> holds, Real then, Real otherwise) {
  return hn::IfThenElse(holds, then.vector, otherwise.vector);
}
HWY_INLINE Real fused(Real a, Real b, Real c) { return fused(a.vector, b.vector, c.vector); }
HWY_INLINE Real square_root(Real x) { return hn::Sqrt(x.vector); }
HWY_INLINE Real magnitude(Real x) { return hn::Abs(x.vector); }
HWY_INLINE Real with_sign_of(Real size, Real sign) { return hn::CopySign(size.vector, sign.vector); }

HWY_INLINE Real low_bits_as_exponent(Real x) {
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), x.vector)));
}
HWY_INLINE Real biased_exponent(Real x) {
  return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(),
                                             hn::ShiftRight<23>(hn::BitCast(Words(), x.vector))));
}
HWY_INLINE Real significand(Real x) {
  return hn::Or(hn::And(x.vector, hn::BitCast(Floats(), hn::Set(Words(), 0x7FFFFFU))), splat(1));
}

#include "ops/kernels/functions-inl.h"

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
