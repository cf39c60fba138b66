// Compiled once for each instruction set, so the guard flips as Highway asks.
#if defined(LOCKSTEP_OPS_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#undef LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#else
#define LOCKSTEP_OPS_CPU_ATTENTION_INL_H
#endif

#include <algorithm>

#include "base/bytes.h"
#include "ops/kernels/cpu/block-inl.h"
#include "ops/kernels/cpu/dropout-inl.h"
#include "ops/kernels/sequence_kernels.h"

// Attention for one head of one place, a tile of scores at a time. A tile has a row for each key and a column
// for each query, so a softmax runs down the columns and never adds across a vector.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr std::size_t kTile = kernel::kKeysAtOnce;
static_assert(kernel::kMaxHeadDim <= kernel::kBlockDepth && kTile % kPanelWidth == 0);

// An aligned matrix whose rows are padded to whole cache lines.
class Padded {
 public:
  Padded(std::size_t rows, std::size_t width)
      : stride_(round_up(width, kLine)), room_(Array<float>::allocate(rows * stride_)) {}

  Matrix view(std::size_t rows, std::size_t width) const { return {room_.data(), rows, width, stride_}; }

  // Copies the source to the corner, and zeroes the padding that products read.
  Matrix hold(ConstMatrix source) {
    constexpr std::size_t kRowsAhead = 8;
    const Matrix copy = view(source.rows, source.width);
    Vector sum = zeros();
    for (std::size_t r = 0; r < source.rows; ++r) {
      if (r + kRowsAhead < source.rows) prefetch_row(source.row(r + kRowsAhead), source.width);
      Vector of_row = zeros();
      across(source.width, [&](auto at) {
        const Vector values = at.load(source.row(r));
        Whole{at.column}.store(values, copy.row(r));
        of_row = hn::Add(of_row, values);
      });
      sum = hn::Add(sum, of_row);
    }
    is_finite_ = hn::AllTrue(Floats(), hn::IsFinite(sum));
    return copy;
  }

  Matrix hold_turned(ConstMatrix source) const {
    transpose(source, room_.data(), stride_);
    return view(source.width, source.rows);
  }

  // Of what it holds. A sum that overflows makes it false too, which only costs time.
  bool is_finite() const { return is_finite_; }

 private:
  std::size_t stride_;
  Array<float> room_;
  bool is_finite_ = false;
};

// A tile on the diagonal of a causal head hides the keys below it. Its products go a stair at a time, and
// leave out most of what is hidden. Those terms are zero times a number, so they count if it is not finite.
class Stairs {
 public:
  explicit Stairs(bool leaves_out) : height_(leaves_out ? kLine : kTile) {}

  // How many keys the queries up to those of a vector need.
  std::size_t keys_for(std::size_t query, std::size_t keys) const {
    return std::min(round_up(query + 1, height_), keys);
  }

  // tile = by_key turned_queries.
  void multiply_into(Matrix tile, ConstMatrix by_key, ConstMatrix turned_queries) const {
    for_each(tile.rows, [&](Range keys) {
      const Range queries{keys.begin, round_up(tile.width, kWidth)};
      multiply_block({plain(by_key.row_range(keys.begin, keys.end)),
                      {turned_queries.data + queries.begin, turned_queries.stride},
                      by_key.width,
                      cut(tile, keys, queries)});
    });
  }

  // by_key += tile by_query.
  void add_over_queries(ConstMatrix tile, ConstMatrix by_query, Matrix by_key, bool is_first) const {
    for_each(tile.rows, [&](Range keys) {
      const Range queries{keys.begin, tile.width};
      add(plain(cut(tile, keys, queries)), by_query.row_range(queries.begin, queries.end),
          by_key.row_range(keys.begin, keys.end), is_first);
    });
  }

  // by_query += tile^T by_key.
  void add_over_keys(ConstMatrix tile, ConstMatrix by_key, Matrix by_query, bool is_first) const {
    for_each(tile.width, [&](Range queries) {
      add(turned(tile.columns(queries.begin, queries.size())),
          by_key.row_range(0, keys_for(queries.begin, tile.rows)),
          by_query.row_range(queries.begin, queries.end), is_first);
    });
  }

 private:
  template <class Body>
  void for_each(std::size_t count, const Body& body) const {
    for (std::size_t first = 0; first < count; first += height_) body(Range{0, count}.piece(first, height_));
  }

  static void add(Left left, ConstMatrix right, Matrix sums, bool is_first) {
    multiply_block({left,
                    {right.data, right.stride},
                    right.rows,
                    sums.columns(0, round_up(sums.width, kWidth)),
                    is_first ? Join::kFirst : Join::kContinue});
  }

  std::size_t height_;
};

// Adding +0 turns -0 into +0, so that what Stairs leaves out can change no bit.
HWY_INLINE void write_row(const float* from, float scale, float* to, std::size_t width) {
  across(width, [&](auto at) { at.store(hn::Add(hn::Mul(at.load(from), splat(scale)), zeros()), to); });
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
        factors_room_(kTile, kTile),
        keys_(keys_room_.hold(part(qkv, 1))),
        values_(values_room_.hold(part(qkv, 2))) {}

  std::size_t dim() const { return shape_.head_dim; }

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

  // Turns to the tile of queries from `first`, and returns them.
  ConstMatrix aim_at(std::size_t first) {
    first_query_ = first;
    const ConstMatrix queries = queries_room_.hold(tile_of(part(qkv_), first));
    turned_queries_ = turned_room_.hold_turned(queries);
    return queries;
  }
  std::size_t keys_end() const {
    return shape_.causal ? first_query_ + turned_queries_.width : shape_.positions;
  }

  // These are of the tile of keys from `first`.
  bool hides_some(std::size_t first) const { return shape_.causal && first == first_query_; }
  bool may_leave_out(std::size_t first) const {
    return hides_some(first) && keys_room_.is_finite() && values_room_.is_finite() &&
           queries_room_.is_finite();
  }
  // Not yet scaled.
  Matrix scores(std::size_t first, Stairs stairs) const {
    const Matrix scores = scores_room_.view(keys(first).rows, turned_queries_.width);
    stairs.multiply_into(scores, keys(first), turned_queries_);
    return scores;
  }
  void hide(Matrix tile, std::size_t first, Stairs stairs, float value) const {
    for (Whole at{0}; hides_some(first) && at.column < tile.width; at.column += kWidth) {
      for (std::size_t key = at.column + 1, end = stairs.keys_for(at.column, tile.rows); key < end; ++key) {
        const auto hidden = hn::FirstN(Floats(), HWY_MIN(key - at.column, kWidth));
        at.store(hn::IfThenElse(hidden, splat(value), at.load(tile.row(key))), tile.row(key));
      }
    }
  }
  // What dropout multiplies each share by. It is empty if nothing is dropped.
  ConstMatrix factors(std::size_t first, const kernel::Noise& noise) const {
    if (noise.threshold == 0) return {};
    const Matrix tile = factors_room_.view(keys(first).rows, round_up(turned_queries_.width, kWidth));
    for (std::size_t key = 0; key < tile.rows; ++key) {
      store_dropped(noise, noise.place(first_row_), shape_.element(number_, first + key, first_query_) / 8,
                    tile.row(key), tile.width, [](auto) { return splat(1); });
    }
    return tile;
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
  Padded factors_room_;
  ConstMatrix keys_;
  ConstMatrix values_;
  std::size_t first_query_ = 0;
  ConstMatrix turned_queries_;
};

inline void drop(Matrix tile, ConstMatrix factors, Stairs stairs) {
  for (Whole at{0}; at.column < factors.width; at.column += kWidth) {
    for (std::size_t key = 0, end = stairs.keys_for(at.column, tile.rows); key < end; ++key)
      at.store(hn::Mul(at.load(tile.row(key)), at.load(factors.row(key))), tile.row(key));
  }
}

// The softmaxes of a tile of queries, over the keys so far.
struct RunningSoftmax {
  HWY_ALIGN float largest[kTile];
  HWY_ALIGN float total[kTile];
  HWY_ALIGN float fade[kTile];  // What the earlier keys' sums are worth against the new `largest`.

  // Replaces the scores with their shares.
  void take(Matrix scores, float scale, Stairs stairs, bool is_first) {
    for (Whole at{0}; at.column < scores.width; at.column += kWidth) {
      const std::size_t keys = stairs.keys_for(at.column, scores.rows);
      const Real before = is_first ? splat(-INFINITY) : at.load(largest);
      Vector unscaled = splat(-INFINITY);
      for (std::size_t key = 0; key < keys; ++key) unscaled = hn::Max(unscaled, at.load(scores.row(key)));
      const Real most = hn::Max(before.vector, hn::Mul(unscaled, splat(scale)));
      const Real faded = decay(before - most);
      Real sum = is_first ? Real(0.0F) : Real(at.load(total)) * faded;
      for (std::size_t key = 0; key < keys; ++key) {
        const Real share = decay(Real(at.load(scores.row(key))) * scale - most);
        at.store(share.vector, scores.row(key));
        sum = sum + share;
      }
      at.store(most.vector, largest);
      at.store(sum.vector, total);
      at.store(faded.vector, fade);
    }
  }
};

inline void attention(const kernel::Attention& args, std::size_t place, std::size_t number) {
  Head head(args.shape, args.qkv, place, number);
  const Padded sums_room(kTile, head.dim());
  RunningSoftmax softmax;
  for (std::size_t first = 0; first < args.shape.positions; first += kTile) {
    const Matrix sums = sums_room.view(head.aim_at(first).rows, head.dim());
    for (std::size_t key = 0; key < head.keys_end(); key += kTile) {
      const Stairs stairs(head.may_leave_out(key));
      const Matrix shares = head.scores(key, stairs);
      head.hide(shares, key, stairs, -INFINITY);
      softmax.take(shares, args.shape.scale(), stairs, key == 0);
      drop(shares, head.factors(key, args.noise), stairs);
      for (std::size_t q = 0; key > 0 && q < sums.rows; ++q) {
        const Vector fade = splat(softmax.fade[q]);
        across(sums.width, [&, row = sums.row(q)](auto at) { at.store(hn::Mul(at.load(row), fade), row); });
      }
      stairs.add_over_keys(shares, head.values(key), sums, key == 0);
    }
    for (Whole at{0}; at.column < sums.rows; at.column += kWidth) {
      const Real total = at.load(softmax.total);
      at.store((Real(at.load(softmax.largest)) + logarithm(total)).vector, softmax.largest);
      at.store((1.0F / total).vector, softmax.total);
    }
    for (std::size_t q = 0; q < sums.rows; ++q) {
      write_row(sums.row(q), softmax.total[q], head.part(args.y).row(first + q), sums.width);
      head.column(args.log_sums)(first + q, 0) = softmax.largest[q];
    }
  }
}

// What the backward pass keeps of each query of a tile.
struct FinishedSoftmax {
  HWY_ALIGN float log_sums[kTile] = {};
  HWY_ALIGN float mean_dshares[kTile] = {};

  // Turns scores into shares, and the shares' gradient into the scores'.
  void differentiate(Matrix scores, Matrix gradient, float scale, Stairs stairs) const {
    for (Whole at{0}; at.column < scores.width; at.column += kWidth) {
      const Real log_sum = at.load(log_sums);
      const Real mean = at.load(mean_dshares);
      for (std::size_t key = 0, end = stairs.keys_for(at.column, scores.rows); key < end; ++key) {
        const Real share = decay(Real(at.load(scores.row(key))) * scale - log_sum);
        at.store(share.vector, scores.row(key));
        at.store((share * (Real(at.load(gradient.row(key))) - mean) * scale).vector, gradient.row(key));
      }
    }
  }
};

inline void attention_backward(const kernel::AttentionBackward& args, std::size_t place, std::size_t number) {
  Head head(args.shape, args.qkv, place, number);
  const std::size_t positions = args.shape.positions;
  const std::size_t dim = head.dim();
  const Padded dkeys_room(positions, dim);
  const Padded dvalues_room(positions, dim);
  const Padded dqueries_room(kTile, dim);
  Padded dy_room(kTile, dim);
  const Padded turned_room(dim, kTile);
  const Padded dscores_room(kTile, kTile);
  const Matrix dkeys = dkeys_room.view(positions, dim);
  const Matrix dvalues = dvalues_room.view(positions, dim);

  for (std::size_t first = 0; first < positions; first += kTile) {
    const ConstMatrix queries = head.aim_at(first);
    const ConstMatrix dy = dy_room.hold(Head::tile_of(head.part(args.dy), first));
    const ConstMatrix turned_dy = turned_room.hold_turned(dy);
    const Matrix dqueries = dqueries_room.view(queries.rows, dim);
    FinishedSoftmax softmax;
    for (std::size_t q = 0; q < queries.rows; ++q) {
      const float* y = head.part(args.y).row(first + q);
      prefetch_row(head.part(args.y).row(std::min(first + q + 8, positions - 1)), dim);
      softmax.mean_dshares[q] =
          row_sum(dim, [&](auto at) { return hn::Mul(at.load(dy.row(q)), at.load(y)); });
      softmax.log_sums[q] = head.column(args.log_sums)(first + q, 0);
    }
    for (std::size_t key = 0; key < head.keys_end(); key += kTile) {
      const Stairs stairs(head.may_leave_out(key) && dy_room.is_finite());
      const Matrix shares = head.scores(key, stairs);
      const Matrix dscores = dscores_room.view(shares.rows, shares.width);
      stairs.multiply_into(dscores, head.values(key), turned_dy);
      const ConstMatrix factors = head.factors(key, args.noise);
      drop(dscores, factors, stairs);
      softmax.differentiate(shares, dscores, args.shape.scale(), stairs);
      drop(shares, factors, stairs);
      head.hide(shares, key, stairs, 0);
      head.hide(dscores, key, stairs, 0);
      const bool is_first = first == (args.shape.causal ? key : 0);
      stairs.add_over_queries(shares, dy, Head::tile_of(dvalues, key), is_first);
      stairs.add_over_queries(dscores, queries, Head::tile_of(dkeys, key), is_first);
      stairs.add_over_keys(dscores, head.keys(key), dqueries, key == 0);
    }
    for (std::size_t q = 0; q < queries.rows; ++q)
      write_row(dqueries.row(q), 1, head.part(args.dqkv).row(first + q), dim);
  }
  for (std::size_t key = 0; key < positions; ++key) {
    write_row(dkeys.row(key), 1, head.part(args.dqkv, 1).row(key), dim);
    write_row(dvalues.row(key), 1, head.part(args.dqkv, 2).row(key), dim);
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
