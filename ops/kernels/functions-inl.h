// Elementary functions, activations and losses, written once for every device. It has no include guard:
// functions.h includes it with `Real` as a float, and cpu/real-inl.h with `Real` as a vector, once for each
// instruction set. So nothing here branches on a Real, and all of it uses only +, -, *, / and the exact or
// correctly rounded operations that those two files define. A NaN always gives a NaN.

// log(2), split so that the first part times an exponent is exact.
inline constexpr float kLog2High = 0x1.62e4p-1F;
inline constexpr float kLog2Low = 0x1.7f7d1cp-20F;
// Adding it rounds to a whole number n, and leaves the biased exponent of 2^n in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

// exp(x) is rest * 2^n.
struct SplitExponential {
  Real n_plus_rounder;
  Real rest;
};

// The polynomials in this file are minimax fits, with relative errors below 5e-9.
LOCKSTEP_INLINE SplitExponential split_exponential(Real x) {
  const Real rounded = fused(x, 0x1.715476p0F, kRounder);
  const Real n = rounded - kRounder;
  const Real r = fused(n, -kLog2Low, fused(n, -kLog2High, x));
  const Real tail =
      fused(fused(fused(0x1.6a2352p-10F, r, 0x1.123a6cp-7F), r, 0x1.5558f4p-5F), r, 0x1.55549p-3F);
  return {rounded, fused(fused(fused(tail, r, 0x1.fffffcp-2F), r, 1.0F), r, 1.0F)};
}

LOCKSTEP_INLINE Real exponential(Real x) {
  const SplitExponential split =
      split_exponential(where(less(x, -105.0F), -105.0F, where(less(89.0F, x), 89.0F, x)));
  // 2^n is applied in two halves, so that overflows and denormal results round correctly.
  const Real half = fused(split.n_plus_rounder - kRounder, 0.5F, kRounder);
  return split.rest * low_bits_as_exponent(half) *
         low_bits_as_exponent(split.n_plus_rounder - (half - kRounder));
}

// exp(x) for x <= 0. Results below 1e-30 become 0, since their products would be denormal, which some
// processors handle slowly.
LOCKSTEP_INLINE Real decay(Real x) {
  const SplitExponential split = split_exponential(x);
  return where(less(x, -69.0F), 0.0F, split.rest * low_bits_as_exponent(split.n_plus_rounder));
}

LOCKSTEP_INLINE Real logarithm(Real x) {
  const auto is_denormal = less(x, 0x1p-126F);
  const Real normal = where(is_denormal, x * 0x1p23F, x);
  // x = (1 + f) 2^n, with 1 + f between the roots of 1/2 and of 2.
  const auto is_high = less(0x1.6a09e6p0F, significand(normal));
  const Real f = significand(normal) * where(is_high, 0.5F, 1.0F) - 1.0F;
  const Real n = biased_exponent(normal) - where(is_denormal, 150.0F, 127.0F) + where(is_high, 1.0F, 0.0F);
  const Real s = f / (2.0F + f);
  const Real t = s * s;
  const Real series = t * fused(fused(fused(2.0F / 9, t, 2.0F / 7), t, 2.0F / 5), t, 2.0F / 3);
  const Real finite = fused(n, kLog2High, f - fused(s, f - series, n * -kLog2Low));
  return where(less(0.0F, x), where(equal(x, INFINITY), x, finite), where(equal(x, 0.0F), -INFINITY, NAN));
}

LOCKSTEP_INLINE Real hyperbolic_tangent(Real x) {
  const Real size = magnitude(x);
  const Real t = x * x;
  const Real tail = fused(fused(-0x1.76ac1ap-8F, t, 0x1.5256d8p-6F), t, -0x1.b84448p-5F);
  const Real near = fused(size * t, fused(fused(tail, t, 0x1.110768p-3F), t, -0x1.555534p-2F), size);
  const Real decayed = decay(-2.0F * size);
  return with_sign_of(where(less(size, 0.625F), near, 1.0F - (decayed + decayed) / (1.0F + decayed)), x);
}

LOCKSTEP_INLINE Real relu(Real x) { return where(at_most(x, 0.0F), 0.0F, x); }

LOCKSTEP_INLINE Real sigmoid(Real x) {
  const Real decayed = exponential(with_sign_of(x, -1.0F));
  return where(less(x, 0.0F), decayed, 1.0F) / (1.0F + decayed);
}

// These two are worked out from the function's result.
LOCKSTEP_INLINE Real sigmoid_slope(Real y) { return y * (1.0F - y); }
LOCKSTEP_INLINE Real tangent_slope(Real y) { return fused(y, 0.0F - y, 1.0F); }

struct Sloped {
  Real value;
  Real slope;
};

LOCKSTEP_INLINE Sloped silu(Real x) {
  const Real gate = sigmoid(x);
  return {x * gate, fused(x * gate, 1.0F - gate, gate)};
}

inline constexpr float kGeluLinear = 0.7978845608028654F;  // sqrt(2 / pi)
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// x (1 + tanh(u)) / 2 with u = kGeluLinear x + kGeluCubic x^3, which is x times the sigmoid of 2u.
LOCKSTEP_INLINE Sloped gelu(Real x) {
  const Real square = x * x;
  const Real decayed = decay(with_sign_of(x * fused(square, 2 * kGeluCubic, 2 * kGeluLinear), -1.0F));
  const Real upper = 1.0F / (1.0F + decayed);
  const Real lower = decayed * upper;
  const Real gate = where(less(x, 0.0F), lower, upper);
  const Real slope = fused(x * (lower * upper), fused(square, 6 * kGeluCubic, 2 * kGeluLinear), gate);
  // Where the gate is flat, the square may overflow.
  return {x * gate, where(equal(decayed, 0.0F), gate, slope)};
}

// x times the normal distribution function, whose tail is Abramowitz and Stegun's 26.2.17, within 7.5e-8.
LOCKSTEP_INLINE Sloped exact_gelu(Real x) {
  const Real density = 0.3989422804F * decay(-0.5F * x * x);
  const Real t = 1.0F / fused(magnitude(x), 0.2316419F, 1.0F);
  const Real high = fused(fused(1.330274429F, t, -1.821255978F), t, 1.781477937F);
  const Real tail = density * t * fused(fused(high, t, -0.356563782F), t, 0.319381530F);
  const Real gate = where(less(x, 0.0F), tail, 1.0F - tail);
  return {x * gate, where(equal(density, 0.0F), gate, fused(x, density, gate))};
}

LOCKSTEP_INLINE Sloped either_gelu(bool is_exact, Real x) { return is_exact ? exact_gelu(x) : gelu(x); }

// The label is 0 or 1.
LOCKSTEP_INLINE Sloped logistic_loss(Real score, Real label) {
  const Real sign = where(equal(label, 1.0F), -1.0F, 1.0F);
  const Real against = sign * score;
  const Real decayed = exponential(with_sign_of(against, -1.0F));
  const Real sum = 1.0F + decayed;
  const Real lost_in_sum = decayed - (sum - 1.0F);
  return {relu(against) + (logarithm(sum) + lost_in_sum / sum), sign * sigmoid(against)};
}

LOCKSTEP_INLINE Sloped squared_loss(Real score, Real label) {
  const Real error = score - label;
  return {error * error, error + error};
}

// The sum of the products over all pairs of some numbers.
LOCKSTEP_INLINE Real pair_products(Real sum, Real squares) { return 0.5F * (sum * sum - squares); }
