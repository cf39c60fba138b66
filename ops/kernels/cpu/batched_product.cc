#include "ops/kernels/cpu/batched_product.h"

#include <algorithm>

#include "base/bytes.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/product.h"

namespace lockstep::cpu {
namespace {

void multiply_in_loops(const kernel::BatchedProduct& args, std::size_t i) {
  const Matrix y = args.y[i];
  for (std::size_t row = 0; row < y.rows; ++row) {
    for (std::size_t column = 0; column < y.width; ++column) {
      float total = 0;
      for (std::size_t k = 0; k < args.depth(); ++k) total += args.a(i, row, k) * args.b(i, k, column);
      y(row, column) = total;
    }
  }
}

// Columns [first, first + width) of product i. Threads take fixed tiles of its rows.
void multiply_band(const kernel::BatchedProduct& args, std::size_t i, std::size_t first, std::size_t width) {
  constexpr std::size_t kTileRows = 256;
  const ConstMatrix a = args.a[i];
  const ConstMatrix b = args.b[i];
  const Matrix y = args.y[i].columns(first, width);
  if (args.a.transposed) {
    return parallel_blocks(y.rows, kTileRows, [&](std::size_t begin, std::size_t end) {
      multiply_transposed(a.columns(begin, end - begin), b.columns(first, width), y.row_range(begin, end));
    });
  }
  const PackedShape shape{args.depth(), width};
  const Bytes packed = Bytes::allocate(packed_size(shape));
  if (args.b.transposed) {
    pack(shape, b.row(first), 1, b.stride, packed.data());
  } else {
    pack(shape, b.data + first, b.stride, 1, packed.data());
  }
  parallel_blocks(y.rows, kTileRows, [&](std::size_t begin, std::size_t end) {
    multiply_packed(a.row_range(begin, end), packed.data(), nullptr, y.row_range(begin, end));
  });
}

}  // namespace

void batched_product(const kernel::BatchedProduct& args) {
  // Bands let threads share the packing, and a product that has few rows.
  constexpr std::size_t kBandColumns = 512;
  constexpr std::size_t kMultipliesPerTask = std::size_t{1} << 18;
  constexpr std::size_t kFewestForLibrary = 1024;  // Below this, calling oneDNN takes longer than the loops.
  const std::size_t columns = args.y.first.width;
  const std::size_t band = std::min(columns, kBandColumns);
  const std::size_t bands = ceil_div(columns, band);
  const std::size_t multiplies = args.y.first.rows * args.depth() * band;
  parallel_blocks(args.count * bands, ceil_div(kMultipliesPerTask, multiplies),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t task = begin; task < end; ++task) {
                      const std::size_t first = task % bands * band;
                      if (bands == 1 && multiplies < kFewestForLibrary) {
                        multiply_in_loops(args, task);
                      } else {
                        multiply_band(args, task / bands, first, std::min(band, columns - first));
                      }
                    }
                  });
}

}  // namespace lockstep::cpu
