#include <cmath>

#include "ops/kernels/reference/reference.h"

namespace lockstep::reference {
namespace {

using kernel::Pooling;
using std::size_t;

// Of element e of a row's vectors.
float largest(ConstMatrix x, size_t row, size_t dim, size_t e) {
  float most = x(row, e);
  for (size_t column = e; column < x.width; column += dim) {
    if (x(row, column) > most || std::isnan(x(row, column))) most = x(row, column);
  }
  return most;
}

size_t pair_column(size_t i, size_t j) { return i > j ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i; }

void pair_dots(const kernel::PoolVectors& args) {
  const size_t dim = args.dim;
  for (size_t row = 0; row < args.x.rows; ++row) {
    for (size_t i = 0; i < args.x.width / dim; ++i) {
      for (size_t j = 0; j < i; ++j) {
        args.y(row, pair_column(i, j)) = product_element(
            dim, [&](size_t e) { return args.x(row, i * dim + e); },
            [&](size_t e) { return args.x(row, j * dim + e); });
      }
    }
  }
}

}  // namespace

void run(const kernel::Gather& args) {
  const size_t dim = args.table.width;
  fill(args.y, [&](size_t row, size_t column) {
    if (row >= args.samples) return 0.0F;
    return args.table(args.index[row * (args.y.width / dim) + column / dim], column % dim);
  });
}

void run(const kernel::Take& args) {
  const size_t dim = args.shape.dim;
  fill(args.y, [&](size_t row, size_t column) {
    const size_t source = args.shape.source(args.ids.row(row), column / dim);
    return source == SIZE_MAX ? 0.0F : args.x(row, source * dim + column % dim);
  });
}

void run(const kernel::TakeBackward& args) {
  const size_t dim = args.shape.dim;
  fill(args.dx, [](size_t, size_t) { return 0.0F; });
  for (size_t row = 0; row < args.dy.rows; ++row) {
    for (size_t column = 0; column < args.dy.width; ++column) {
      const size_t source = args.shape.source(args.ids.row(row), column / dim);
      if (source != SIZE_MAX) args.dx(row / args.terms, source * dim + column % dim) += args.dy(row, column);
    }
  }
}

void run(const kernel::PoolVectors& args) {
  if (args.pooling == Pooling::kPairDots) return pair_dots(args);
  const size_t count = args.x.width / args.dim;
  fill(args.y, [&](size_t row, size_t e) {
    if (args.pooling == Pooling::kMax) return largest(args.x, row, args.dim, e);
    const auto element = [&](size_t i) { return args.x(row, i * args.dim + e); };
    const float total = sum_in_order(0, count, element);
    if (args.pooling == Pooling::kSum) return total;
    if (args.pooling == Pooling::kMean) return total / static_cast<float>(count);
    return kernel::pair_products(total,
                                 sum_in_order(0, count, [&](size_t i) { return element(i) * element(i); }));
  });
}

void run(const kernel::PoolVectorsBackward& args) {
  const size_t count = args.dx.width / args.dim;
  fill(args.dx, [&](size_t row, size_t column) {
    const size_t i = column / args.dim;
    const size_t e = column % args.dim;
    const auto element = [&](size_t j) { return args.x(row, j * args.dim + e); };
    if (args.pooling == Pooling::kPairDots)
      return product_element(
          count, [&](size_t j) { return j == i ? 0 : args.dy(row, pair_column(i, j)); }, element);
    const float dy = args.dy(row, e);
    if (args.pooling == Pooling::kSum) return dy;
    if (args.pooling == Pooling::kMean) return dy / static_cast<float>(count);
    if (args.pooling == Pooling::kPairs) return dy * (sum_in_order(0, count, element) - element(i));
    const float most = largest(args.x, row, args.dim, e);
    const auto ties = [&](size_t j) { return element(j) == most ? 1.0F : 0.0F; };
    return element(i) == most ? dy / sum_in_order(0, count, ties) : 0;
  });
}

void run(const kernel::ScaleVectors& args) {
  const size_t dim = args.weight.width;
  fill(args.y, [&](size_t row, size_t column) {
    return args.x(row, column / dim) * args.weight(column / dim, column % dim);
  });
}

void run(const kernel::ScaleVectorsBackward& args) {
  const size_t dim = args.weight.width;
  if (args.dx.data != nullptr) {
    fill(args.dx, [&](size_t row, size_t i) {
      return row_sum(dim, [&](size_t e) { return args.dy(row, i * dim + e) * args.weight(i, e); });
    });
  }
  for (size_t begin = 0, lane = 0; begin < args.x.rows; begin += args.lane_rows, ++lane) {
    fill(lane_matrix(args.dweight, lane, args.weight.rows, dim), [&](size_t i, size_t e) {
      return column_sum(begin, begin + args.lane_rows,
                        [&](size_t row) { return args.dy(row, i * dim + e) * args.x(row, i); });
    });
  }
}

}  // namespace lockstep::reference
