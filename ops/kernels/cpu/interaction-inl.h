// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_INTERACTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#undef LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#else
#define LOCKSTEP_OPS_CPU_INTERACTION_INL_H
#endif

#include <array>
#include <utility>

#include "base/bytes.h"
#include "ops/kernels/cpu/lookup-inl.h"
#include "ops/kernels/cpu/simd.h"
#include "ops/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Enough independent sums to hide the latency of a multiply-add.
constexpr std::size_t kRowsAtOnce = 9;

// Rows of a later sample, since one sample's loops are too long for the hardware to look that far. They are
// asked for a line at a time between multiplies: a burst of requests would stall the core.
class LaterRows {
 public:
  LaterRows(std::size_t row, std::array<ConstMatrix, 3> matrices) {
    for (std::size_t i = 0; i < matrices.size(); ++i)
      rows_[i] = matrices[i].row(HWY_MIN(row + 2, matrices[i].rows - 1));
  }

  // Each call takes the next matrix, and goes on where its last turn ended.
  const float* take(std::size_t lines) {
    const float*& row = rows_[turn_++ % rows_.size()];
    return std::exchange(row, row + lines * kLine);
  }

 private:
  std::array<const float*, 3> rows_{};
  std::size_t turn_ = 0;
};

// One vector of columns in kCount rows of a b, from row `first` on.
template <std::size_t kCount, class At>
HWY_INLINE void product_rows(ConstMatrix a, ConstMatrix b, Matrix y, std::size_t first, At at,
                             LaterRows& later) {
  Vector sums[kCount];
  HWY_UNROLL(9)
  for (std::size_t i = 0; i < kCount; ++i) sums[i] = zeros();
  const float* wanted = later.take(b.rows);
  for (std::size_t k = 0; k < b.rows; ++k) {
    hwy::Prefetch(wanted + k * kLine);
    const Vector right = at.load(b.row(k));
    HWY_UNROLL(9)
    for (std::size_t i = 0; i < kCount; ++i) sums[i] = hn::MulAdd(splat(a(first + i, k)), right, sums[i]);
  }
  HWY_UNROLL(9)
  for (std::size_t i = 0; i < kCount; ++i) at.store(sums[i], y.row(first + i));
}

// One vector of columns of a b, from row `first` to the end: a product too small for a library call to pay.
template <class At>
HWY_INLINE void small_product(ConstMatrix a, ConstMatrix b, Matrix y, std::size_t first, At at,
                              LaterRows& later) {
  if (a.rows < kRowsAtOnce) {
    for (; first < a.rows; ++first) product_rows<1>(a, b, y, first, at, later);
  }
  // The last block overlaps the one before it, which is quicker than finishing row by row.
  for (; first < a.rows; first += kRowsAtOnce) {
    product_rows<kRowsAtOnce>(a, b, y, HWY_MIN(first, a.rows - kRowsAtOnce), at, later);
  }
}

inline void pair_dots(const kernel::PoolVectors& args, Rows rows) {
  const std::size_t dim = args.dim;
  const std::size_t count = args.x.width / dim;
  const std::size_t padded = round_up(count, kWidth);
  const auto room = Array<float>::allocate((count + round_up(dim, kWidth)) * padded);
  const Matrix dots = packed_matrix(room.data(), count, padded);
  const Matrix transposed = packed_matrix(dots.row(count), dim, padded);
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    LaterRows later(r, {args.x, args.y, args.y});
    const ConstMatrix vectors{args.x.row(r), count, dim, dim};
    transpose_padded(vectors, transposed.data, padded);
    for (std::size_t column = 0; column + 1 < count; column += kWidth) {
      small_product(vectors, transposed, dots, column + 1, Whole{column}, later);
    }
    float* y = args.y.row(r);
    for (std::size_t i = 1; i < count; y += i++) copy_row(dots.row(i), y, i);
  }
}

// dx = (L + L^T) x, where L is dy as a lower triangle.
inline void pair_dots_backward(const kernel::PoolVectorsBackward& args, Rows rows) {
  const std::size_t dim = args.dim;
  const std::size_t count = args.x.width / dim;
  const std::size_t padded = round_up(count, kWidth);
  const auto room = Array<float>::filled((count + padded) * padded, 0);
  const Matrix lower = packed_matrix(room.data(), count, padded);
  const Matrix symmetric{lower.row(count), count, count, padded};
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    LaterRows later(r, {args.x, args.dy, args.dx});
    const float* dy = args.dy.row(r);
    for (std::size_t i = 1; i < count; dy += i++) {
      across(i, [&](auto at) { Whole{at.column}.store(at.load(dy), lower.row(i)); });
    }
    transpose_padded(lower, symmetric.data, padded);
    across(count * padded,
           [&](auto at) { at.store(hn::Add(at.load(lower.data), at.load(symmetric.data)), symmetric.data); });
    const ConstMatrix vectors{args.x.row(r), count, dim, dim};
    across(dim, [&](auto at) {
      small_product(symmetric, vectors, packed_matrix(args.dx.row(r), count, dim), 0, at, later);
    });
  }
}

// Of the vectors in row r.
template <class At>
HWY_INLINE Vector largest_of(ConstMatrix x, std::size_t r, std::size_t dim, At at) {
  Vector most = at.load(x.row(r));
  for (std::size_t first = dim; first < x.width; first += dim) most = larger(most, at.load(x.row(r) + first));
  return most;
}

inline void maxima(const kernel::PoolVectors& args, Rows rows) {
  for (std::size_t r = rows.begin; r < rows.end; ++r)
    across(args.dim, [&](auto at) { at.store(largest_of(args.x, r, args.dim, at), args.y.row(r)); });
}

inline void maxima_backward(const kernel::PoolVectorsBackward& args, Rows rows) {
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

// What each of a row's vectors counts for.
HWY_INLINE Vector share_of_vector(kernel::Pooling pooling, std::size_t dim, std::size_t width) {
  return splat(pooling == kernel::Pooling::kMean ? static_cast<float>(dim) / static_cast<float>(width) : 1);
}

inline void pool_vectors(const kernel::PoolVectors& args, Rows rows) {
  if (args.pooling == kernel::Pooling::kPairDots) return pair_dots(args, rows);
  if (args.pooling == kernel::Pooling::kMax) return maxima(args, rows);
  const Vector share = share_of_vector(args.pooling, args.dim, args.x.width);
  const bool pairs = args.pooling == kernel::Pooling::kPairs;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(args.dim, [&](auto at) {
      Vector sum = zeros();
      Vector squares = zeros();
      for (std::size_t first = 0; first < args.x.width; first += args.dim) {
        const Vector vector = at.load(args.x.row(r) + first);
        sum = hn::Add(sum, vector);
        squares = hn::MulAdd(vector, vector, squares);
      }
      at.store(pairs ? pair_products(sum, squares) : hn::Mul(sum, share), args.y.row(r));
    });
  }
}

inline void pool_vectors_backward(const kernel::PoolVectorsBackward& args, Rows rows) {
  if (args.pooling == kernel::Pooling::kPairDots) return pair_dots_backward(args, rows);
  if (args.pooling == kernel::Pooling::kMax) return maxima_backward(args, rows);
  const Vector share = share_of_vector(args.pooling, args.dim, args.dx.width);
  const bool pairs = args.pooling == kernel::Pooling::kPairs;
  const std::size_t width = args.dx.width;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    across(args.dim, [&](auto at) {
      const Vector dy = hn::Mul(at.load(args.dy.row(r)), share);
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

inline void scale_vectors(const kernel::ScaleVectors& args, Rows rows) {
  const ConstMatrix weight = args.weight;
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    for (std::size_t i = 0; i < weight.rows; ++i) {
      const Vector x = splat(args.x(r, i));
      float* y = args.y.row(r) + i * weight.width;
      across(weight.width, [&](auto at) { at.store(hn::Mul(x, at.load(weight.row(i))), y); });
    }
  }
}

inline void scale_vectors_backward(const kernel::ScaleVectorsBackward& args, Rows rows, float* dweight) {
  const ConstMatrix weight = args.weight;
  clear_row(dweight, weight.rows * weight.width);
  for (std::size_t r = rows.begin; r < rows.end; ++r) {
    for (std::size_t i = 0; i < weight.rows; ++i) {
      const Vector x = splat(args.x(r, i));
      float* sums = dweight + i * weight.width;
      Vector dx = zeros();
      across(weight.width, [&](auto at) {
        const Vector dy = at.load(args.dy.row(r) + i * weight.width);
        at.store(hn::MulAdd(x, dy, at.load(sums)), sums);
        dx = hn::MulAdd(dy, at.load(weight.row(i)), dx);
      });
      if (args.dx.data != nullptr) args.dx(r, i) = hn::ReduceSum(Floats(), dx);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
