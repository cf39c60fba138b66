#include "base/numeric/exact_sum.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace lockstep::numeric {
namespace {

constexpr unsigned kDigitBits = 32;
constexpr std::uint64_t kDigitMask = 0xffffffff;
constexpr int kUnitExponent = -149;
constexpr std::size_t kAddsBetweenCarries = std::size_t{1} << 30;

void carry(ExactSum& sum) {
  for (std::size_t i = 0; i + 1 < ExactSum::kDigits; ++i) {
    sum.digits[i + 1] += sum.digits[i] >> kDigitBits;
    sum.digits[i] &= kDigitMask;
  }
}

void add_one(ExactSum& sum, float value) {
  const ExactSum::Term term(std::bit_cast<std::uint32_t>(value));
  if (!term.finite) sum.finite = false;
  sum.digits[term.digit] += term.low();
  sum.digits[term.digit + 1] += term.high();
}

}  // namespace

void ExactSum::add(std::span<const float> values) {
  while (!values.empty()) {
    const std::size_t count = std::min(values.size(), kAddsBetweenCarries);
    for (const float value : values.first(count)) add_one(*this, value);
    carry(*this);
    values = values.subspan(count);
  }
}

ExactSum& ExactSum::operator+=(const ExactSum& other) {
  for (std::size_t i = 0; i < kDigits; ++i) digits[i] += other.digits[i];
  finite = finite && other.finite;
  carry(*this);
  return *this;
}

double ExactSum::value() const {
  if (!finite) return std::numeric_limits<double>::quiet_NaN();
  double total = 0;
  for (std::size_t i = 0; i < kDigits; ++i) {
    total += std::ldexp(static_cast<double>(digits[i]), static_cast<int>(i * kDigitBits) + kUnitExponent);
  }
  return total;
}

}  // namespace lockstep::numeric
