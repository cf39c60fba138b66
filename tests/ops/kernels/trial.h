#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ops/kernels/kernels.h"

namespace lockstep::testing {

// Makes a value from 64 random bits.
using Values = std::function<float(std::uint64_t)>;

float ordinary(std::uint64_t random);  // In [-1, 1).
// Ordinary values, with one in `period` taken from `rare`.
Values sprinkled(std::vector<float> rare, std::uint64_t period);
std::uint64_t random_bits(std::uint64_t stream, std::uint64_t index);

// The lanes of a launch. Places from `samples` on, counted from lane 0, are padding.
struct Batch {
  std::size_t lanes = 1;
  std::size_t lane_rows = 1;
  std::size_t samples = 1;
  std::size_t first_lane = 0;
};
inline constexpr Batch kOnce;

enum class Layout : std::uint8_t {
  kPacked,   // Aligned, with rows end to end.
  kStrided,  // Aligned only to a float, with guards between rows.
};

// A matrix in its own allocation, with guards all round.
struct Buffer {
  Array<float> memory;
  Matrix view;
  std::size_t first_row = 0;  // The number that its row 0 has in the whole batch.
};

// The device's memory for one run of a kernel. A value depends only on the order in which the matrices are
// made and on its place in the whole batch, so every back end, layout and choice of lanes sees the same.
class Trial {
 public:
  Trial(Kernels& kernels, Batch batch, Layout layout) : kernels_(kernels), batch_(batch), layout_(layout) {}

  Kernels& kernels() const { return kernels_; }
  std::size_t lane_rows() const { return batch_.lane_rows; }
  std::size_t first_row() const { return batch_.first_lane * batch_.lane_rows; }
  std::size_t rows() const { return batch_.lanes * batch_.lane_rows; }
  std::size_t samples() const;

  // A row for each place. Outputs start as guards, which are NaNs.
  Matrix input(std::size_t width, const Values& values = ordinary);
  Matrix output(std::size_t width) { return input(width, nullptr); }
  // A value for each place.
  float* column(const Values& values);
  // The same for all lanes. Null values make guards.
  Matrix table(std::size_t rows, std::size_t width, const Values& values = ordinary);
  const float* parameter(std::size_t count, const Values& values = ordinary);
  kernel::LaneGradients gradients(std::size_t count);

  template <class T>
  T* upload(const std::vector<T>& values) {
    const Array<T> array = kernels_.device().upload(Array<T>::copy_of(values));
    kept_.push_back(array.bytes());
    return array.data();
  }
  std::byte* scratch(std::size_t bytes);

  // Every matrix, inputs too, as it is now.
  std::vector<Buffer> download() const;

 private:
  Matrix place(Matrix shape, std::size_t margin, std::size_t first_row, const Values& values);
  Matrix lay_out(std::size_t rows, std::size_t width, std::size_t first_row, const Values& values);

  Kernels& kernels_;
  Batch batch_;
  Layout layout_;
  std::vector<Buffer> buffers_;
  std::vector<Bytes> kept_;
};

// The rounding allowed in a sum of so many terms of size 1 or less. With none, the bits must match.
struct Tolerance {
  std::size_t terms = 0;
};
inline constexpr Tolerance kExact;

// Each describes the first difference, or is empty. Any NaN matches any other, except that a guard
// matches only a guard.
std::string difference(const std::vector<Buffer>& actual, const std::vector<Buffer>& expected,
                       Tolerance tolerance);
std::string lane_difference(const std::vector<Buffer>& alone, const std::vector<Buffer>& together);

}  // namespace lockstep::testing
