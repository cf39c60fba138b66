#pragma once

#include "devices/device.h"
#include "ops/kernels/cuda/queue.h"

namespace lockstep::gpu {

// Issues kernels to a device's queue. Scratch memory from `device` may be dropped once its last use is
// issued.
struct Launcher {
  Device& device;
  Queue& queue;

  template <class Kernel>
  void launch(const Kernel& kernel) const {
    if (kernel.tiles() > 0) queue.launch(kernel);  // CUDA refuses an empty grid.
  }
  template <class Cell>
  void cells(size_t rows, size_t width, const Cell& cell) const {
    launch(Cells<Cell>{rows, width, cell});
  }
  template <class Cell>
  void cover(const ConstMatrix& matrix, const Cell& cell) const {
    cells(matrix.rows, matrix.width, cell);
  }
  template <class Cell>
  void octets(const ConstMatrix& matrix, const Cell& cell) const {
    launch(Octets<Cell>{matrix.rows, matrix.width, cell});
  }
  template <class Series>
  void sums(size_t rows, size_t width, size_t length, const Series& series) const {
    launch(Sums<Series>{rows, width, length, series});
  }
  // Leaves each lane's sums of its rows of `bands` in `totals`, unless that is null.
  void sum_bands(const ConstMatrix& bands, size_t lane_rows, const kernel::LaneGradients& totals) const {
    const size_t lane_bands = ceil_div(lane_rows, kernel::kBandRows);
    if (totals.first != nullptr)
      sums(bands.rows / lane_bands, bands.width, lane_bands, LaneSumSeries{bands, lane_bands, totals});
  }
  // Runs the cell of a BandCell over the matrix, and leaves each lane's column sums in `totals`, unless that
  // is null.
  template <class Cell>
  void lane_sums(const ConstMatrix& matrix, size_t lane_rows, const Cell& cell,
                 const kernel::LaneGradients& totals) const {
    const size_t count = count_bands(matrix.rows, lane_rows);
    const auto memory = device.allocate<float>(totals.first != nullptr ? count * matrix.width : 0);
    const Matrix bands = packed_matrix(memory.data(), count, matrix.width);
    octets(bands, BandCell<Cell>{lane_rows, bands, cell});
    sum_bands(bands, lane_rows, totals);
  }
};

}  // namespace lockstep::gpu
