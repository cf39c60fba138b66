#include <cmath>

#include "ops/kernels/reference/reference.h"

namespace lockstep::reference {
namespace {

using kernel::Pooling;
using std::size_t;

// The sum of term(i) * term(j) over all pairs in [begin, end).
template <class Term>
double sum_of_pairs(size_t begin, size_t end, const Term& term) {
  const double total = sum(begin, end, term);
  return (total * total - sum(begin, end, [&](size_t i) { return term(i) * term(i); })) / 2;
}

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
        args.y(row, pair_column(i, j)) = static_cast<float>(sum(
            0, dim, [&](size_t e) { return double{args.x(row, i * dim + e)} * args.x(row, j * dim + e); }));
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
  fill(args.dx, [](size_t, size_t) { return 0; });
  for (size_t row = 0; row < args.dy.rows; ++row) {
    for (size_t column = 0; column < args.dy.width; ++column) {
      const size_t source = args.shape.source(args.ids.row(row), column / dim);
      if (source != SIZE_MAX) args.dx(row / args.terms, source * dim + column % dim) += args.dy(row, column);
    }
  }
}

void run(const kernel::PoolVectors& args) {
  if (args.pooling == Pooling::kPairDots) return pair_dots(args);
  fill(args.y, [&](size_t row, size_t e) -> double {
    if (args.pooling == Pooling::kMax) return largest(args.x, row, args.dim, e);
    const size_t count = args.x.width / args.dim;
    const auto element = [&](size_t i) -> double { return args.x(row, i * args.dim + e); };
    if (args.pooling == Pooling::kMean) return sum(0, count, element) / static_cast<double>(count);
    return args.pooling == Pooling::kSum ? sum(0, count, element) : sum_of_pairs(0, count, element);
  });
}

void run(const kernel::PoolVectorsBackward& args) {
  fill(args.dx, [&](size_t row, size_t column) -> double {
    const size_t i = column / args.dim;
    const size_t e = column % args.dim;
    if (args.pooling == Pooling::kSum) return args.dy(row, e);
    const size_t count = args.dx.width / args.dim;
    if (args.pooling == Pooling::kMean) return args.dy(row, e) / static_cast<double>(count);
    if (args.pooling == Pooling::kMax) {
      const float most = largest(args.x, row, args.dim, e);
      const auto ties = [&](size_t j) { return args.x(row, j * args.dim + e) == most; };
      return ties(i) ? args.dy(row, e) / sum(0, count, ties) : 0;
    }
    return sum(0, count, [&](size_t j) {
      if (j == i) return 0.0;
      const double dy = args.dy(row, args.pooling == Pooling::kPairs ? e : pair_column(i, j));
      return dy * args.x(row, j * args.dim + e);
    });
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
      return sum(0, dim, [&](size_t e) { return double{args.dy(row, i * dim + e)} * args.weight(i, e); });
    });
  }
  for (size_t begin = 0, lane = 0; begin < args.x.rows; begin += args.lane_rows, ++lane) {
    fill(lane_matrix(args.dweight, lane, args.weight.rows, dim), [&](size_t i, size_t e) {
      return sum(begin, begin + args.lane_rows,
                 [&](size_t row) { return double{args.dy(row, i * dim + e)} * args.x(row, i); });
    });
  }
}

}  // namespace lockstep::reference
