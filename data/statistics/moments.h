#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace lockstep::data::statistics {

// Sums are taken about the first value, so that a large mean costs no precision.
class ColumnMoments {
 public:
  void add(double value) {
    if (count_++ == 0) origin_ = value;
    const double offset = value - origin_;
    const double square = offset * offset;
    sums_[0] += offset;
    sums_[1] += square;
    sums_[2] += square * offset;
    sums_[3] += square * square;
  }
  void add(std::span<const double> values) {
    ColumnMoments in_registers = *this;
    for (const double value : values) in_registers.add(value);
    *this = in_registers;
  }

  std::uint64_t count() const { return count_; }
  double mean() const { return origin_ + raw(1); }
  double variance() const { return std::max(0.0, raw(2) - raw(1) * raw(1)); }
  double kurtosis() const {
    const double shift = raw(1);
    const double fourth = raw(4) - shift * (4 * raw(3) - shift * (6 * raw(2) - 3 * shift * shift));
    return variance() > 0 ? fourth / variance() / variance() : 0;
  }

 private:
  double raw(std::size_t power) const {
    return count_ == 0 ? 0 : sums_[power - 1] / static_cast<double>(count_);
  }

  std::uint64_t count_ = 0;
  double origin_ = 0;
  std::array<double, 4> sums_{};
};

}  // namespace lockstep::data::statistics
