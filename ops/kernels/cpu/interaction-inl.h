// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_INTERACTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#undef LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#else
#define LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#endif

#include "base/bytes.h"
#include "ops/kernels/cpu/block-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Asks for part of a later sample's row, since one sample's loops are too long for the hardware to look that
// far. A whole row at once would stall the core.
HWY_INLINE void fetch_later(ConstMatrix matrix, std::size_t r, std::size_t part, std::size_t parts) {
  const float* row = matrix.row(HWY_MIN(r + 2, matrix.rows - 1));
  for (std::size_t column = part * kLine; column < matrix.width; column += parts * kLine)
    hwy::Prefetch(row + column);
}

inline void pair_dots(const kernel::PoolVectors& args, Range rows) {
  const std::size_t dim = args.dim;
  const std::size_t count = args.x.width / dim;
  const std::size_t padded = round_up(count, kWidth);
  const auto room = Array<float>::allocate((count + dim) * padded);
  const Matrix dots = packed_matrix(room.data(), count, padded);
  const Matrix transposed = packed_matrix(dots.row(count), dim, padded);
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const ConstMatrix vectors{args.x.row(r), count, dim, dim};
    transpose(vectors, transposed.data, padded);
    for (std::size_t column = 0; column + 1 < count; column += kPanelWidth) {
      const Range below{column + 1, count};
      const Range columns = Range{0, round_up(count - 1, kWidth)}.piece(column, kPanelWidth);
      multiply_small(plain(cut(vectors, below, {0, dim})), cut(transposed, {0, dim}, columns),
                     cut(dots, below, columns));
    }
    float* y = args.y.row(r);
    for (std::size_t i = 1; i < count; y += i++) {
      for (const ConstMatrix each : {args.x, ConstMatrix(args.y)}) fetch_later(each, r, i - 1, count - 1);
      copy_row(dots.row(i), y, i);
    }
  }
}

// dx = (L + L^T) x, where L is dy as a lower triangle.
inline void pair_dots_backward(const kernel::PoolVectorsBackward& args, Range rows) {
  const std::size_t dim = args.dim;
  const std::size_t count = args.x.width / dim;
  const std::size_t padded = round_up(count, kWidth);
  const auto room = Array<float>::filled(2 * count * padded + count * dim + kWidth, 0);
  const Matrix lower{room.data(), count, count, padded};
  const Matrix symmetric{lower.row(count), count, count, padded};
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    const float* dy = args.dy.row(r);
    for (std::size_t i = 1; i < count; dy += i++) {
      for (const ConstMatrix each : {args.x, args.dy, ConstMatrix(args.dx)})
        fetch_later(each, r, i - 1, count - 1);
      across(i, [&](auto at) { Whole{at.column}.store(at.load(dy), lower.row(i)); });
    }
    transpose(lower, symmetric.data, padded);
    across(count * padded,
           [&](auto at) { at.store(hn::Add(at.load(lower.data), at.load(symmetric.data)), symmetric.data); });
    // A product reads whole vectors, which could run past the end of x.
    const bool is_copied = dim % kWidth != 0;
    if (is_copied) copy_row(args.x.row(r), symmetric.row(count), count * dim);
    multiply_small(plain(symmetric), {is_copied ? symmetric.row(count) : args.x.row(r), count, dim, dim},
                   packed_matrix(args.dx.row(r), count, dim));
  }
}

// Of the vectors in row r.
template <class At>
HWY_INLINE Vector largest_of(ConstMatrix x, std::size_t r, std::size_t dim, At at) {
  Vector most = at.load(x.row(r));
  for (std::size_t first = dim; first < x.width; first += dim) most = larger(most, at.load(x.row(r) + first));
  return most;
}

inline void maxima(const kernel::PoolVectors& args, Range rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r)
    across(args.dim, [&](auto at) { at.store(largest_of(args.x, r, args.dim, at), args.y.row(r)); });
}

inline void maxima_backward(const kernel::PoolVectorsBackward& args, Range rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(args.dim, [&](auto at) {
      const Vector most = largest_of(args.x, r, args.dim, at);
      const auto if_tied = [&](std::size_t first, Vector value) {
        return hn::IfThenElseZero(hn::Eq(at.load(args.x.row(r) + first), most), value);
      };
      Vector ties = zeros();
      for (std::size_t first = 0; first < args.x.width; first += args.dim)
        ties = hn::Add(ties, if_tied(first, splat(1)));
      const Vector share = hn::Div(at.load(args.dy.row(r)), ties);
      for (std::size_t first = 0; first < args.x.width; first += args.dim)
        at.store(if_tied(first, share), args.dx.row(r) + first);
    });
  }
}

// What the sum of a row's vectors is divided by.
HWY_INLINE Vector divisor_of(kernel::Pooling pooling, std::size_t dim, std::size_t width) {
  const std::size_t count = pooling == kernel::Pooling::kMean ? width / dim : 1;
  return splat(static_cast<float>(count));
}

inline void pool_vectors(const kernel::PoolVectors& args, Range rows) {
  if (args.pooling == kernel::Pooling::kPairDots) return pair_dots(args, rows);
  if (args.pooling == kernel::Pooling::kMax) return maxima(args, rows);
  const Vector divisor = divisor_of(args.pooling, args.dim, args.x.width);
  const bool pairs = args.pooling == kernel::Pooling::kPairs;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across_table_row(args.dim, [&](auto at) {
      Vector sum = zeros();
      Vector squares = zeros();
      for (std::size_t first = 0; first < args.x.width; first += args.dim) {
        const Vector vector = at.load(args.x.row(r) + first);
        sum = hn::Add(sum, vector);
        squares = hn::Add(squares, hn::Mul(vector, vector));
      }
      at.store(pairs ? pair_products(sum, squares).vector : hn::Div(sum, divisor), args.y.row(r));
    });
  }
}

inline void pool_vectors_backward(const kernel::PoolVectorsBackward& shared_args, Range rows) {
  const kernel::PoolVectorsBackward args = shared_args;  // A copy that stores cannot alias.
  if (args.pooling == kernel::Pooling::kPairDots) return pair_dots_backward(args, rows);
  if (args.pooling == kernel::Pooling::kMax) return maxima_backward(args, rows);
  const Vector divisor = divisor_of(args.pooling, args.dim, args.dx.width);
  const bool pairs = args.pooling == kernel::Pooling::kPairs;
  const std::size_t width = args.dx.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across_table_row(args.dim, [&](auto at) {
      const Vector dy = hn::Div(at.load(args.dy.row(r)), divisor);
      Vector sum = zeros();
      for (std::size_t first = 0; pairs && first < width; first += args.dim) {
        sum = hn::Add(sum, at.load(args.x.row(r) + first));
      }
      for (std::size_t first = 0; first < width; first += args.dim) {
        at.store(pairs ? hn::Mul(dy, hn::Sub(sum, at.load(args.x.row(r) + first))) : dy,
                 args.dx.row(r) + first);
      }
    });
  }
}

inline void scale_vectors(const kernel::ScaleVectors& args, Range rows) {
  const ConstMatrix weight = args.weight;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    for (std::size_t i = 0; i < weight.rows; ++i) {
      const Vector x = splat(args.x(r, i));
      float* y = args.y.row(r) + i * weight.width;
      across(weight.width, [&](auto at) { at.store(hn::Mul(x, at.load(weight.row(i))), y); });
    }
  }
}

inline void scale_vectors_backward(const kernel::ScaleVectorsBackward& args, Range rows, float* band) {
  const ConstMatrix weight = args.weight;
  for (std::size_t i = 0; i < weight.rows; ++i) {
    const ConstMatrix dy = args.dy.columns(i * weight.width, weight.width);
    across(weight.width, [&](auto at) {
      Vector sum = zeros();
      for (std::size_t r = rows.begin; r < rows.end; ++r)
        sum = hn::Add(sum, hn::Mul(at.load(dy.row(r)), splat(args.x(r, i))));
      at.store(sum, band + i * weight.width);
    });
    for (std::size_t r = rows.begin; r < rows.end && args.dx.data != nullptr; ++r)
      args.dx(r, i) =
          row_sum(weight.width, [&](auto at) { return hn::Mul(at.load(dy.row(r)), at.load(weight.row(i))); });
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
