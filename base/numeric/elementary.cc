#include "base/numeric/elementary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace lockstep::numeric {
namespace {

// log(2), split so that the first part times an exponent is exact.
constexpr double kLog2High = 0x1.62e42feep-1;
constexpr double kLog2Low = 0x1.a39ef35793c76p-33;

// The sum of coefficient(i) x^i. The even and odd terms are two chains, which a core runs side by side.
template <int kTerms, double (*kCoefficient)(int)>
double polynomial(double x) {
  static_assert(kTerms % 2 == 0);
  static constexpr auto kCoefficients = [] {
    std::array<double, kTerms> all{};
    for (int i = 0; i < kTerms; ++i) all[i] = kCoefficient(i);
    return all;
  }();
  const double square = x * x;
  double even = kCoefficients[kTerms - 2];
  double odd = kCoefficients[kTerms - 1];
#pragma GCC unroll 8
  for (int i = kTerms - 4; i >= 0; i -= 2) {
    even = even * square + kCoefficients[i];
    odd = odd * square + kCoefficients[i + 1];
  }
  return even + odd * x;
}

// Of (exp(r) - 1 - r) / r^2.
constexpr double exp_coefficient(int i) {
  double factorial = 2;
  for (int factor = 3; factor <= i + 2; ++factor) factorial *= factor;
  return 1 / factorial;
}

// Of (log(1 + r) - r) / r^2.
constexpr double log_coefficient(int i) { return (i % 2 == 0 ? -1.0 : 1.0) / (i + 2); }

// A point c, a multiple of 1 / kPointsPerUnit, with log(c) in two parts. The first adds exactly to kLog2High.
struct Point {
  double inverse = 0;
  double log_high = 0;
  double log_low = 0;
};

constexpr int kPointsPerUnit = 128;
constexpr int kFirstPoint = 90;

// From 0.70 to 1.42. log(c) = 2 atanh((c - 1) / (c + 1)), summed in integers with 100 bits after the point.
constexpr auto kPoints = [] {
  __extension__ using Fixed = __int128;
  std::array<Point, 93> points{};
  for (int c = kFirstPoint; Point& point : points) {
    const int above = c - kPointsPerUnit;
    const int below = c + kPointsPerUnit;
    Fixed sum = 0;
    Fixed power = (Fixed{2} << 100) * above / below;
    for (int odd = 1; power != 0; odd += 2, power = power * above * above / below / below) sum += power / odd;
    constexpr Fixed kSplit = Fixed{1} << 60;
    const auto high = static_cast<std::int64_t>(sum / kSplit);
    const auto low = static_cast<std::int64_t>(sum % kSplit);
    point = {1.0 * kPointsPerUnit / c++, static_cast<double>(high) * 0x1p-40,
             static_cast<double>(low) * 0x1p-100};
  }
  return points;
}();

double power_of_two(std::int64_t n) { return std::bit_cast<double>((n + 1023) << 52); }

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  constexpr double kRounder = 0x1.8p52;
  x = std::clamp(x, -746.0, 710.0);
  const double n = x * std::numbers::log2e + kRounder - kRounder;
  const double high = x - n * kLog2High;
  const double r = high - n * kLog2Low;
  const double rest = 1 + (high + (r * r * polynomial<12, exp_coefficient>(r) - n * kLog2Low));
  // 2^n is applied in two halves, so that overflows and denormal results round correctly.
  const auto whole = static_cast<std::int64_t>(n);
  return rest * power_of_two(whole / 2) * power_of_two(whole - whole / 2);
}

double log(double x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (x == 0) return -kInfinity;
  if (x < 0) return std::numeric_limits<double>::quiet_NaN();
  if (x == kInfinity || std::isnan(x)) return x;
  // x = m 2^n, with m between the roots of 1/2 and of 2.
  const bool is_denormal = x < std::numeric_limits<double>::min();
  const auto bits = std::bit_cast<std::int64_t>(is_denormal ? x * 0x1p54 : x);
  const std::int64_t exponent = (bits - std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - (exponent << 52));
  const auto n = static_cast<double>(exponent - (is_denormal ? 54 : 0));
  // m = c (1 + r) for the nearest point. The high part of r is short enough that its product with c is exact.
  constexpr double kRounder = 0x1.8p52 / kPointsPerUnit;
  const double c = m + kRounder - kRounder;
  const Point& point = kPoints[static_cast<int>(c * kPointsPerUnit) - kFirstPoint];
  const double r = (m - c) * point.inverse;
  const auto r_high = std::bit_cast<double>(std::bit_cast<std::int64_t>(r) & ~std::int64_t{0x1FF});
  const double r_low = (m - c - r_high * c) * point.inverse;
  const double exact = n * kLog2High + point.log_high;
  const double leading = exact + r_high;
  const double lost = (exact - leading + r_high) + (n * kLog2Low + point.log_low);
  return leading + (lost + r_low + r * r * polynomial<8, log_coefficient>(r));
}

double log1p(double x) {
  const double sum = 1 + x;
  return sum > 0 && std::isfinite(sum) ? log(sum) + (x - (sum - 1)) / sum : log(sum);
}

// The Taylor series, which is exact to rounding for angles up to pi.
double cos(double angle) {
  angle = std::remainder(angle, 2 * std::numbers::pi);  // It is exact.
  double sum = 1;
  for (int order = 32; order > 0; order -= 2) sum = 1 - sum * angle * angle / (order * (order - 1));
  return sum;
}

double sin(double angle) { return angle == 0 ? angle : cos(angle - std::numbers::pi / 2); }

}  // namespace lockstep::numeric
