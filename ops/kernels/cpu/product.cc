#include "ops/kernels/cpu/product.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep::cpu {
namespace {

// A tall task packs less of b for each multiplication, and a wide one transposes less of a.
std::size_t most_columns_of(const Product& product) {
  constexpr std::size_t kLargeWeights = std::size_t{1} << 17;
  if (product.a.transposed) return 2048;
  if (product.b.rows() * product.b.width() < kLargeWeights) return 1024;
  // A large model runs few lanes at a time, so its products must keep the threads busy by themselves.
  if (product.y.rows == 1) return kColumnsApart;
  return std::clamp<std::size_t>(ceil_div(product.y.width, available_cores()), kColumnsApart, 1024);
}

}  // namespace

void multiply(const Product& product) {
  const Matrix& y = product.y;
  if (y.rows == 0 || y.width == 0) return;
  const std::size_t most_rows = product.a.transposed ? 512 : 1024;
  const std::size_t most_columns = most_columns_of(product);
  const std::size_t height = round_up(ceil_div(y.rows, ceil_div(y.rows, most_rows)), 16);
  const std::size_t width = round_up(ceil_div(y.width, ceil_div(y.width, most_columns)), kColumnsApart);
  const std::size_t across = ceil_div(y.width, width);
  const ProductLoops& loops = product_loops();
  parallel_for(ceil_div(y.rows, height) * across, [&](std::size_t task) {
    loops.multiply(product, Range{0, y.rows}.piece(task / across * height, height),
                   Range{0, y.width}.piece(task % across * width, width));
  });
}

void batched_product(const kernel::BatchedProduct& args) {
  constexpr std::size_t kMultipliesPerTask = std::size_t{1} << 18;
  const std::size_t multiplies = args.y.first.rows * args.depth() * args.y.first.width;
  parallel_blocks(args.count, ceil_div(kMultipliesPerTask, multiplies),
                  [&](std::size_t begin, std::size_t end) {
                    for (std::size_t i = begin; i < end; ++i)
                      multiply({{args.a[i], args.a.transposed}, {args.b[i], args.b.transposed}, args.y[i]});
                  });
}

}  // namespace lockstep::cpu
