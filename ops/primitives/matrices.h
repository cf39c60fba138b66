#pragma once

#include <algorithm>
#include <initializer_list>

#include "ops/graph/op.h"

// What ops do to the matrices of a launch.
namespace lockstep::ir {

// A gather in which every row is padding, because a CUDA graph can record only kernels.
inline void clear(Kernels& kernels, Matrix view) {
  if (view.width > 0) kernels.run(kernel::Gather{.table = {nullptr, 0, view.width, view.width}, .y = view});
}

inline void copy_rows(Kernels& kernels, ConstMatrix from, Matrix to) {
  kernels.run(kernel::Map{kernel::Function::kIdentity, from, to});
}

// A row for each of `vectors` equal parts of a row. With more than one, the rows must lie end to end.
template <class T>
MatrixView<T> by_vector(MatrixView<T> matrix, size_t vectors) {
  if (vectors == 1) return matrix;
  return {matrix.data, matrix.rows * vectors, matrix.width / vectors, matrix.width / vectors};
}

// Calls visit(begin, end) with the rows of each sequence of a ragged launch that has any.
template <class Visit>
void for_each_sequence(const Launch& launch, const Visit& visit) {
  const std::span<const std::uint32_t> starts = launch.range.sequence->starts;
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    if (starts[row] < starts[row + 1]) visit(starts[row], starts[row + 1]);
  }
}

// Calls run(view) once or twice for an elementwise launch, where view(matrix) is a part of the first `rows`
// rows. Matrices whose rows lie end to end are cut anew, so that threads and vectors are filled.
template <class Run>
void in_tiles(const Launch& launch, size_t rows, const Run& run) {
  constexpr size_t kWidth = 4096;
  const auto is_packed = [](const Matrix& matrix) { return matrix.stride == matrix.width; };
  if (!is_packed(launch.y[0]) || !std::ranges::all_of(launch.x, is_packed))
    return run([=](Matrix matrix) { return matrix.row_range(0, rows); });
  const size_t count = rows * launch.y[0].width;
  const size_t whole = count / kWidth;
  if (whole > 0) run([=](Matrix matrix) { return packed_matrix(matrix.data, whole, kWidth); });
  if (count % kWidth > 0)
    run([=](Matrix matrix) { return packed_matrix(matrix.data + whole * kWidth, 1, count % kWidth); });
}

}  // namespace lockstep::ir
