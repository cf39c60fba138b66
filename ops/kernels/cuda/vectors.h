#pragma once

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/cuda/product.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/layer_kernels.h"

// The GPU's kernels that look up, pool and scale embedding vectors.
namespace lockstep::gpu {

struct Moments {
  float sum = 0;
  float squares = 0;

  LOCKSTEP_DEVICE void add(float value) {
    sum += value;
    squares += value * value;
  }
  LOCKSTEP_DEVICE float pairs() const { return kernel::pair_products(sum, squares); }
};

// Of one element, over the vectors that lie end to end in a row.
LOCKSTEP_DEVICE inline Moments row_moments(const ConstMatrix& x, size_t row, size_t element, size_t dim) {
  Moments moments;
  for (size_t column = element; column < x.width; column += dim) moments.add(x(row, column));
  return moments;
}

LOCKSTEP_DEVICE inline size_t pair_column(size_t later, size_t earlier) {
  return later * (later - 1) / 2 + earlier;
}

struct GatherCell {
  kernel::Gather args;
  size_t fields = 0;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    const size_t dim = args.table.width;
    args.y(row, column) =
        row < args.samples ? args.table(args.index[row * fields + column / dim], column % dim) : 0.0F;
  }
};

LOCKSTEP_DEVICE inline float row_largest(const ConstMatrix& x, size_t row, size_t element, size_t dim) {
  float largest = x(row, element);
  for (size_t column = element + dim; column < x.width; column += dim)
    largest = larger(largest, x(row, column));
  return largest;
}

struct TakeCell {
  kernel::Take args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    const size_t dim = args.shape.dim;
    const size_t source = args.shape.source(args.ids.row(row), column / dim);
    args.y(row, column) = source == SIZE_MAX ? 0.0F : args.x(row, source * dim + column % dim);
  }
};

// A cell has one element of all the vectors of one group, so no two cells add to the same float.
struct TakeBackwardCell {
  kernel::TakeBackward args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    const kernel::TakeShape& shape = args.shape;
    const size_t group = column / shape.dim;
    float* dx = args.dx.row(row) + column % shape.dim;
    for (size_t i = group * shape.length; i < (group + 1) * shape.length; ++i) dx[i * shape.dim] = 0;
    for (size_t term = row * args.terms; term < (row + 1) * args.terms; ++term) {
      for (size_t pick = group * shape.picks; pick < (group + 1) * shape.picks; ++pick) {
        const size_t source = shape.source(args.ids.row(term), pick);
        if (source != SIZE_MAX)
          dx[source * shape.dim] += args.dy(term, pick * shape.dim + column % shape.dim);
      }
    }
  }
};

// All but dot products: a thread for each element.
struct PoolCell {
  kernel::PoolVectors args;

  LOCKSTEP_DEVICE float pooled(size_t row, size_t element) const {
    if (args.pooling == kernel::Pooling::kMax) return row_largest(args.x, row, element, args.dim);
    const Moments moments = row_moments(args.x, row, element, args.dim);
    const size_t count = args.x.width / args.dim;
    if (args.pooling == kernel::Pooling::kMean) return moments.sum / static_cast<float>(count);
    return args.pooling == kernel::Pooling::kSum ? moments.sum : moments.pairs();
  }

  LOCKSTEP_DEVICE void operator()(size_t row, size_t element) const {
    args.y(row, element) = pooled(row, element);
  }
};

struct PoolBackwardCell {
  kernel::PoolVectorsBackward args;

  LOCKSTEP_DEVICE void share_among_largest(size_t row, size_t element) const {
    const float largest = row_largest(args.x, row, element, args.dim);
    float ties = 0;
    for (size_t column = element; column < args.dx.width; column += args.dim)
      ties += args.x(row, column) == largest ? 1.0F : 0.0F;
    const float share = args.dy(row, element) / ties;
    for (size_t column = element; column < args.dx.width; column += args.dim)
      args.dx(row, column) = args.x(row, column) == largest ? share : 0.0F;
  }

  LOCKSTEP_DEVICE void operator()(size_t row, size_t element) const {
    if (args.pooling == kernel::Pooling::kMax) return share_among_largest(row, element);
    const bool pairs = args.pooling == kernel::Pooling::kPairs;
    const size_t sharers = args.pooling == kernel::Pooling::kMean ? args.dx.width / args.dim : 1;
    const float dy = args.dy(row, element) / static_cast<float>(sharers);
    const float sum = pairs ? row_moments(args.x, row, element, args.dim).sum : 0.0F;
    for (size_t column = element; column < args.dx.width; column += args.dim) {
      args.dx(row, column) = pairs ? dy * (sum - args.x(row, column)) : dy;
    }
  }
};

// The cells are all ordered pairs of the `count` vectors; those below the diagonal do the work.
struct PairDotCell {
  kernel::PoolVectors args;
  size_t count = 0;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t pair) const {
    const size_t later = pair / count;
    const size_t earlier = pair % count;
    if (earlier >= later) return;
    const float* a = args.x.row(row) + later * args.dim;
    const float* b = args.x.row(row) + earlier * args.dim;
    args.y(row, pair_column(later, earlier)) =
        product_element(args.dim, [&](size_t e) { return a[e]; }, [&](size_t e) { return b[e]; });
  }
};

struct PairDotBackwardCell {
  kernel::PoolVectorsBackward args;
  size_t count = 0;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    const size_t own = column / args.dim;
    const float* elements = args.x.row(row) + column % args.dim;
    const auto dy = [&](size_t other) {
      return other == own ? 0.0F
                          : args.dy(row, other < own ? pair_column(own, other) : pair_column(other, own));
    };
    args.dx(row, column) =
        product_element(count, dy, [&](size_t other) { return elements[other * args.dim]; });
  }
};

struct ScaleCell {
  kernel::ScaleVectors args;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t column) const {
    const size_t vector = column / args.weight.width;
    args.y(row, column) = args.x(row, vector) * args.weight(vector, column % args.weight.width);
  }
};

struct ScaleInputSeries {
  static constexpr bool kTermsAdjoin = true;
  kernel::ScaleVectorsBackward args;

  LOCKSTEP_DEVICE float term(size_t row, size_t vector, size_t element) const {
    return args.dy(row, vector * args.weight.width + element) * args.weight(vector, element);
  }
  LOCKSTEP_DEVICE float& total(size_t row, size_t vector) const { return args.dx(row, vector); }
};

struct ScaleWeightCell {
  kernel::ScaleVectorsBackward args;

  LOCKSTEP_DEVICE Octet operator()(const Spot& spot) const {
    Octet dy = load(args.dy, spot);
    const auto dim = static_cast<unsigned>(args.weight.width);
    for_octet([&](unsigned i) {
      if (i < spot.count) dy[i] *= args.x(spot.row, (static_cast<unsigned>(spot.column) + i) / dim);
    });
    return dy;
  }
};

}  // namespace lockstep::gpu
