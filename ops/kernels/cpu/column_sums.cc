#include "ops/kernels/cpu/column_sums.h"

#include "base/bytes.h"
#include "devices/thread_pool.h"

namespace lockstep::cpu {

void column_sums(ConstMatrix matrix, std::size_t lane_rows, std::initializer_list<kernel::LaneGradients> sums,
                 const std::function<void(Range, float*)>& add_band) {
  using kernel::kBandRows;
  constexpr std::size_t kFloatsPerTask = std::size_t{1} << 16;
  const std::size_t count = ceil_div(lane_rows, kBandRows);
  parallel_for(matrix.rows / lane_rows, [&](std::size_t lane) {
    const Range rows{lane * lane_rows, (lane + 1) * lane_rows};
    const auto room = Array<float>::allocate(count * sums.size() * matrix.width);
    const Matrix bands = packed_matrix(room.data(), count, sums.size() * matrix.width);
    parallel_blocks(count, ceil_div(kFloatsPerTask, kBandRows * matrix.width),
                    [&](std::size_t begin, std::size_t end) {
                      for (std::size_t band = begin; band < end; ++band)
                        add_band(rows.piece(rows.begin + band * kBandRows, kBandRows), bands.row(band));
                    });
    std::size_t column = 0;
    for (const kernel::LaneGradients& sum : sums) {
      if (sum.first != nullptr)
        layer_loops().sum_bands(bands.columns(column, matrix.width), sum.of_lane(lane));
      column += matrix.width;
    }
  });
}

}  // namespace lockstep::cpu
