#pragma once

#include <cstddef>

#include "base/arithmetic.h"

namespace lockstep {

// A row-major view of a device's floats. It owns nothing.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t width = 0;
  std::size_t stride = 0;  // Elements from one row to the next.

  LOCKSTEP_HOST_DEVICE T* row(std::size_t index) const { return data + index * stride; }
  LOCKSTEP_HOST_DEVICE T& operator()(std::size_t index, std::size_t column) const {
    return row(index)[column];
  }

  MatrixView row_range(std::size_t begin, std::size_t end) const {
    return {row(begin), end - begin, width, stride};
  }
  MatrixView columns(std::size_t first, std::size_t count) const {
    return {data + first, rows, count, stride};
  }

  operator MatrixView<const T>() const { return {data, rows, width, stride}; }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

// A view of rows that lie end to end.
inline Matrix packed_matrix(float* data, std::size_t rows, std::size_t width) {
  return {data, rows, width, width};
}

}  // namespace lockstep
