// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#undef LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#else
#define LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>

#include "base/bytes.h"
#include "ops/kernels/cpu/functions-inl.h"
#include "ops/kernels/sequence_kernels.h"

// Attention for one head of one place, a tile of scores at a time. A tile has a row for each key and a column
// for each query, so a softmax runs down the columns and never adds across a vector. The products are our own
// because a library call on a tile costs half as much again as its arithmetic.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr std::size_t kTile = 64;
constexpr std::size_t kStripRows = 4;
constexpr std::size_t kStripVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

// The left side of a product. It is read an element at a time, so a transpose is as quick.
struct Left {
  const float* data;
  std::size_t row_step;
  std::size_t depth_step;
};

inline Left plain(ConstMatrix matrix) { return {matrix.data, matrix.stride, 1}; }
inline Left turned(ConstMatrix matrix) { return {matrix.data, 1, matrix.stride}; }

enum class Store : std::uint8_t { kOverwrite, kAdd };

template <std::size_t kVectors>
HWY_NOINLINE void multiply_strip(Left left, ConstMatrix right, Matrix result, Store store) {
  for (std::size_t row = 0; row < result.rows; row += kStripRows) {
    Vector sums[kStripRows][kVectors];
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kStripRows * kVectors; ++i) {
      const float* from = result.row(row + i / kVectors) + i % kVectors * kWidth;
      sums[i / kVectors][i % kVectors] = store == Store::kAdd ? hn::Load(Floats(), from) : zeros();
    }
    const float* factors = left.data + row * left.row_step;
    for (std::size_t k = 0; k < right.rows; ++k, factors += left.depth_step) {
      Vector shared[kVectors];
      HWY_UNROLL(4)
      for (std::size_t v = 0; v < kVectors; ++v) shared[v] = hn::Load(Floats(), right.row(k) + v * kWidth);
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < kStripRows; ++i) {
        const Vector factor = splat(factors[i * left.row_step]);
        HWY_UNROLL(4)
        for (std::size_t v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(factor, shared[v], sums[i][v]);
      }
    }
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kStripRows * kVectors; ++i)
      hn::Store(sums[i / kVectors][i % kVectors], Floats(),
                result.row(row + i / kVectors) + i % kVectors * kWidth);
  }
}

// It works in whole strips and vectors, so all three need padding.
template <std::size_t kVectors = kStripVectors>
HWY_INLINE void multiply(Left left, ConstMatrix right, Matrix result, Store store, std::size_t column = 0) {
  for (; column + (kVectors - 1) * kWidth < result.width; column += kVectors * kWidth)
    multiply_strip<kVectors>(left, right.columns(column, 0), result.columns(column, 0), store);
  if constexpr (kVectors > 1) multiply<kVectors / 2>(left, right, result, store, column);
}

// An aligned matrix with whole cache lines of padding below and beside it.
class Padded {
 public:
  Padded(std::size_t rows, std::size_t width)
      : stride_(round_up(width, kLine)), room_(Array<float>::allocate(round_up(rows, kLine) * stride_)) {}

  Matrix view(std::size_t first, std::size_t rows, std::size_t width) const {
    return {room_.data() + first * stride_, rows, width, stride_};
  }

  // Copies `source` times `scale` to the corner, and zeroes the padding that products read.
  Matrix hold(ConstMatrix source, float scale = 1) const {
    constexpr std::size_t kRowsAhead = 8;
    const Matrix copy = view(0, source.rows, source.width);
    for (std::size_t r = 0; r < source.rows; ++r) {
      if (r + kRowsAhead < source.rows) prefetch_row(source.row(r + kRowsAhead), source.width);
      across(source.width, [&](auto at) {
        Whole{at.column}.store(hn::Mul(at.load(source.row(r)), splat(scale)), copy.row(r));
      });
    }
    clear_row(copy.row(source.rows), (round_up(source.rows, kStripRows) - source.rows) * stride_);
    return copy;
  }

  Matrix hold_turned(ConstMatrix source) const {
    transpose_padded(source, room_.data(), stride_);
    return view(0, source.width, source.rows);
  }

 private:
  std::size_t stride_;
  Array<float> room_;
};

HWY_INLINE void scale_row(const float* from, float scale, float* to, std::size_t width) {
  across(width, [&](auto at) { at.store(hn::Mul(at.load(from), splat(scale)), to); });
}

// What the forward and backward passes share.
class Head {
 public:
  Head(const kernel::AttentionShape& shape, ConstMatrix qkv, std::size_t place, std::size_t number)
      : shape_(shape),
        qkv_(qkv),
        first_row_(place * shape.positions),
        number_(number),
        keys_room_(shape.positions, dim()),
        values_room_(shape.positions, dim()),
        queries_room_(kTile, dim()),
        turned_room_(dim(), kTile),
        scores_room_(kTile, kTile),
        keys_(keys_room_.hold(part(qkv, 1))),
        values_(values_room_.hold(part(qkv, 2))) {}

  std::size_t dim() const { return shape_.head_dim; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(dim())); }

  // This head's share of a matrix, or of one of its thirds.
  template <class View>
  View part(View whole, std::size_t third = 0) const {
    return whole.row_range(first_row_, first_row_ + shape_.positions)
        .columns(third * shape_.width() + number_ * dim(), dim());
  }
  template <class View>
  View column(View by_head) const {
    return by_head.row_range(first_row_, first_row_ + shape_.positions).columns(number_, 1);
  }

  template <class View>
  static View tile_of(View whole, std::size_t first) {
    return whole.row_range(first, std::min(first + kTile, whole.rows));
  }
  ConstMatrix keys(std::size_t first) const { return tile_of(keys_, first); }
  ConstMatrix values(std::size_t first) const { return tile_of(values_, first); }

  // Turns to the tile of queries from `first`, and returns them, scaled.
  ConstMatrix aim_at(std::size_t first) {
    first_query_ = first;
    const ConstMatrix queries = queries_room_.hold(tile_of(part(qkv_), first), scale());
    turned_queries_ = turned_room_.hold_turned(queries);
    return queries;
  }
  std::size_t keys_end() const {
    return shape_.causal ? first_query_ + turned_queries_.width : shape_.positions;
  }

  // Against the tile of keys from `first`. What a query may not see is minus infinity.
  Matrix scores(std::size_t first) const {
    const Matrix scores = scores_room_.view(0, keys(first).rows, turned_queries_.width);
    multiply(plain(keys(first)), turned_queries_, scores, Store::kOverwrite);
    if (!shape_.causal || first != first_query_) return scores;
    const Vector hidden = splat(-std::numeric_limits<float>::infinity());
    for (std::size_t key = 1; key < scores.rows; ++key)
      across(key, [&](auto at) { at.store(hidden, scores.row(key)); });
    return scores;
  }

 private:
  kernel::AttentionShape shape_;
  ConstMatrix qkv_;
  std::size_t first_row_;
  std::size_t number_;
  Padded keys_room_;
  Padded values_room_;
  Padded queries_room_;
  Padded turned_room_;
  Padded scores_room_;
  ConstMatrix keys_;
  ConstMatrix values_;
  std::size_t first_query_ = 0;
  ConstMatrix turned_queries_;
};

// The softmaxes of a tile of queries, over the keys so far.
struct RunningSoftmax {
  HWY_ALIGN float largest[kTile];
  HWY_ALIGN float total[kTile];
  HWY_ALIGN float fade[kTile];  // What the earlier keys' sums are worth against the new `largest`.

  // Replaces the scores with their exponentials.
  void take(Matrix scores, bool first) {
    for (Whole at{0}; at.column < scores.width; at.column += kWidth) {
      const Vector before = at.load(first ? scores.data : largest);
      Vector most = before;
      for (std::size_t key = 0; key < scores.rows; ++key) most = hn::Max(most, at.load(scores.row(key)));
      const Vector faded = quick_exp(hn::Sub(before, most));
      Vector sum = first ? zeros() : hn::Mul(at.load(total), faded);
      for (std::size_t key = 0; key < scores.rows; ++key) {
        const Vector share = quick_exp(hn::Sub(at.load(scores.row(key)), most));
        at.store(share, scores.row(key));
        sum = hn::Add(sum, share);
      }
      at.store(most, largest);
      at.store(sum, total);
      at.store(faded, fade);
    }
  }
};

inline void attention(const kernel::Attention& args, std::size_t place, std::size_t number) {
  Head head(args.shape, args.qkv, place, number);
  const Padded sums_room(kTile, head.dim());
  RunningSoftmax softmax;
  for (std::size_t first = 0; first < args.shape.positions; first += kTile) {
    const Matrix sums = sums_room.view(0, head.aim_at(first).rows, head.dim());
    for (std::size_t key = 0; key < head.keys_end(); key += kTile) {
      const Matrix shares = head.scores(key);
      softmax.take(shares, key == 0);
      for (std::size_t q = 0; key > 0 && q < sums.rows; ++q)
        scale_row(sums.row(q), softmax.fade[q], sums.row(q), sums.width);
      multiply(turned(shares), head.values(key), sums, key == 0 ? Store::kOverwrite : Store::kAdd);
    }
    for (Whole at{0}; at.column < sums.rows; at.column += kWidth) {
      const Vector total = at.load(softmax.total);
      const Vector log_sum = hn::Add(at.load(softmax.largest), hn::CallLog(Floats(), total));
      at.store(hn::IfThenElse(hn::IsNaN(total), total, log_sum), softmax.largest);
      at.store(hn::Div(splat(1), total), softmax.total);
    }
    for (std::size_t q = 0; q < sums.rows; ++q) {
      scale_row(sums.row(q), softmax.total[q], head.part(args.y).row(first + q), sums.width);
      head.column(args.log_sums)(first + q, 0) = softmax.largest[q];
    }
  }
}

inline void attention_backward(const kernel::AttentionBackward& args, std::size_t place, std::size_t number) {
  Head head(args.shape, args.qkv, place, number);
  const std::size_t positions = args.shape.positions;
  const std::size_t dim = head.dim();
  const Padded dkeys_room(positions, dim);
  const Padded dvalues_room(positions, dim);
  const Padded dqueries_room(kTile, dim);
  const Padded dy_room(kTile, dim);
  const Padded turned_room(dim, kTile);
  const Padded dscores_room(kTile, kTile);
  const Matrix dkeys = dkeys_room.view(0, positions, dim);
  const Matrix dvalues = dvalues_room.view(0, positions, dim);

  for (std::size_t first = 0; first < positions; first += kTile) {
    const ConstMatrix queries = head.aim_at(first);
    const ConstMatrix dy = dy_room.hold(Head::tile_of(head.part(args.dy), first));
    const ConstMatrix turned_dy = turned_room.hold_turned(dy);
    const Matrix dqueries = dqueries_room.view(0, queries.rows, dim);
    HWY_ALIGN float log_sums[kTile] = {};
    HWY_ALIGN float mean_dshares[kTile] = {};
    for (std::size_t q = 0; q < queries.rows; ++q) {
      const float* y = head.part(args.y).row(first + q);
      Vector dot = zeros();
      across(dim, [&](auto at) { dot = hn::MulAdd(at.load(dy.row(q)), at.load(y), dot); });
      mean_dshares[q] = hn::ReduceSum(Floats(), dot);
      log_sums[q] = head.column(args.log_sums)(first + q, 0);
    }
    for (std::size_t key = 0; key < head.keys_end(); key += kTile) {
      const Matrix shares = head.scores(key);
      const Matrix dscores = dscores_room.view(0, shares.rows, shares.width);
      multiply(plain(head.values(key)), turned_dy, dscores, Store::kOverwrite);
      for (std::size_t k = 0; k < shares.rows; ++k) {
        for (Whole at{0}; at.column < shares.width; at.column += kWidth) {
          const Vector share = quick_exp(hn::Sub(at.load(shares.row(k)), at.load(log_sums)));
          at.store(share, shares.row(k));
          at.store(hn::Mul(share, hn::Sub(at.load(dscores.row(k)), at.load(mean_dshares))), dscores.row(k));
        }
      }
      const Store store = first == (args.shape.causal ? key : 0) ? Store::kOverwrite : Store::kAdd;
      multiply(plain(shares), dy, Head::tile_of(dvalues, key), store);
      multiply(plain(dscores), queries, Head::tile_of(dkeys, key), store);
      multiply(turned(dscores), head.keys(key), dqueries, key == 0 ? Store::kOverwrite : Store::kAdd);
    }
    for (std::size_t q = 0; q < queries.rows; ++q)
      scale_row(dqueries.row(q), head.scale(), head.part(args.dqkv).row(first + q), dim);
  }
  for (std::size_t key = 0; key < positions; ++key) {
    copy_row(dkeys.row(key), head.part(args.dqkv, 1).row(key), dim);
    copy_row(dvalues.row(key), head.part(args.dqkv, 2).row(key), dim);
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
