#pragma once

#include <array>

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
  // Runs the cell of a BandCell over the matrix, and leaves each lane's column sums in `totals`, up to the
  // first that is null.
  template <class Cell>
  void lane_sums(const ConstMatrix& matrix, size_t lane_rows, const Cell& cell,
                 const std::array<kernel::LaneGradients, Cell::kSums>& totals) const {
    const size_t lanes = matrix.rows / lane_rows;
    const size_t lane_bands = ceil_div(lane_rows, kernel::kBandRows);
    const bool wanted = totals[0].first != nullptr;
    Matrix bands = packed_matrix(nullptr, lanes * lane_bands, Cell::kSums * matrix.width);
    const auto memory = device.allocate<float>(wanted ? bands.rows * bands.width : 0);
    if (wanted) bands.data = memory.data();
    octets(bands.columns(0, matrix.width), BandCell<Cell>{lane_rows, matrix.width, bands, cell});
    for (size_t sum = 0; sum < Cell::kSums && totals[sum].first != nullptr; ++sum) {
      sums(lanes, matrix.width, lane_bands,
           LaneSumSeries{bands.columns(sum * matrix.width, matrix.width), lane_bands, totals[sum]});
    }
  }
};

}  // namespace lockstep::gpu
