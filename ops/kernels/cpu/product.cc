#include "ops/kernels/cpu/product.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep::cpu {
namespace {

struct TaskShape {
  std::size_t rows;
  std::size_t columns;
};

// A tall task packs less of b for each multiplication, and a wide one transposes less of a.
TaskShape largest_task_of(const Product& product) {
  constexpr std::size_t kLargeWeights = std::size_t{1} << 17;
  const Matrix& y = product.y;
  if (product.a.transposed) return {512, 2048};
  if (product.b.rows() * product.b.width() < kLargeWeights) return {1024, 1024};
  // A large model runs few launches at a time, so its products must keep the threads busy by themselves.
  if (y.rows == 1) return {1, kColumnsApart};
  const std::size_t rows = std::clamp<std::size_t>(ceil_div(y.rows, available_cores()), 256, 1024);
  const std::size_t across = ceil_div(available_cores(), ceil_div(y.rows, rows));
  return {rows, std::clamp<std::size_t>(ceil_div(y.width, across), kColumnsApart, 1024)};
}

}  // namespace

void multiply(const Product& product) {
  const Matrix& y = product.y;
  if (y.rows == 0 || y.width == 0) return;
  const auto [most_rows, most_columns] = largest_task_of(product);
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
