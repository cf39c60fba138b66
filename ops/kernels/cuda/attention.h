#pragma once

#include <cmath>
#include <cstddef>
#include <type_traits>

#include "ops/kernels/cuda/tile.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/sequence_kernels.h"

// Attention, a tile of scores at a time. Scores live in registers, and the backward pass works them out
// again. Each element of a result has one block that sums it from first to last, so nothing needs an atomic.
namespace lockstep::gpu {

// Known to the compiler, but in bf16.
template <Precision kPrecision, class Args>
LOCKSTEP_DEVICE kernel::Narrow narrow_in(const Args& args) {
  return kPrecision == Precision::kBf16 ? args.narrow : kernel::Narrow{};
}

static_assert(kTileSize == kernel::kKeysAtOnce);

// Turns -0 into +0, as the reference does.
LOCKSTEP_DEVICE inline void unsign_zeros(TileSums& sums) {
  LOCKSTEP_UNROLL
  for (float& sum : sums.value) sum += 0.0F;
}

LOCKSTEP_DEVICE inline void drop(TileSums& tile, unsigned dropped, float keep_scale) {
  LOCKSTEP_UNROLL
  for (unsigned i = 0; i < TileSums::kCount; ++i)
    tile.value[i] *= (dropped >> i & 1U) != 0 ? 0.0F : keep_scale;
}

// A block's share of a result: up to a tile of one head of one place. Positions are cut into `spans`, and a
// head's columns into `strips`.
struct HeadPart {
  LOCKSTEP_HOST_DEVICE static unsigned pieces(size_t length) {
    return static_cast<unsigned>(ceil_div(length, kTileSize));
  }
  LOCKSTEP_HOST_DEVICE static size_t count(const kernel::AttentionShape& shape, size_t rows) {
    return rows / shape.positions * shape.heads * pieces(shape.positions) * pieces(shape.head_dim);
  }

  LOCKSTEP_DEVICE HeadPart(const kernel::AttentionShape& head_shape, size_t index)
      : shape(head_shape),
        spans(pieces(shape.positions)),
        strips(pieces(shape.head_dim)),
        strip(static_cast<unsigned>(index % strips)),
        span(static_cast<unsigned>(index / strips % spans)),
        head(static_cast<unsigned>(index / strips / spans % shape.heads)),
        first_row(index / strips / spans / shape.heads * shape.positions) {}

  LOCKSTEP_DEVICE static unsigned extent(size_t length, unsigned piece) {
    const unsigned left = static_cast<unsigned>(length) - piece * kTileSize;
    return left < kTileSize ? left : kTileSize;
  }
  LOCKSTEP_DEVICE unsigned rows(unsigned of_span) const { return extent(shape.positions, of_span); }
  LOCKSTEP_DEVICE unsigned columns(unsigned of_strip) const { return extent(shape.head_dim, of_strip); }
  LOCKSTEP_DEVICE size_t row(unsigned of_span, unsigned within) const {
    return first_row + (of_span * kTileSize + within);
  }

  // `third` is 0 for queries and for matrices of one third, 1 for keys and 2 for values.
  template <class T>
  LOCKSTEP_DEVICE auto patch(const MatrixView<T>& matrix, bool narrow, unsigned third, unsigned of_span,
                             unsigned of_strip) const {
    using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    const size_t size = narrow ? 2 : 4;
    const size_t at = row(of_span, 0) * matrix.stride + third * shape.width() + head * shape.head_dim +
                      size_t{of_strip} * kTileSize;
    return Patch<Byte>{reinterpret_cast<Byte*>(matrix.data) + at * size, matrix.stride * size, rows(of_span),
                       columns(of_strip), narrow};
  }

  // Whether value i of a thread's scores is of a query and a key that it sees.
  LOCKSTEP_DEVICE bool sees(unsigned queries, unsigned keys, unsigned thread, unsigned i) const {
    const unsigned query = queries * kTileSize + TileSums::row(thread, TileSums::half(i));
    const unsigned key = keys * kTileSize + TileSums::column(thread, i);
    const auto positions = static_cast<unsigned>(shape.positions);
    return query < positions && key < (shape.causal ? query + 1 : positions);
  }

  // Bit i says whether dropout takes value i of a thread's scores.
  LOCKSTEP_DEVICE unsigned dropped(const kernel::Noise& noise, unsigned queries, unsigned keys,
                                   unsigned thread) const {
    unsigned bits = 0;
    LOCKSTEP_ROLLED
    for (unsigned i = 0; i < TileSums::kCount; ++i) {
      const size_t element = shape.element(head, keys * kTileSize + TileSums::column(thread, i),
                                           queries * kTileSize + TileSums::row(thread, TileSums::half(i)));
      bits |= static_cast<unsigned>(noise.drops(noise.place(first_row), element)) << i;
    }
    return bits;
  }

  const kernel::AttentionShape& shape;
  unsigned spans;
  unsigned strips;
  unsigned strip;
  unsigned span;
  unsigned head;
  size_t first_row;
};

// A block keeps a span of queries and goes through the keys, rescaling its sums as a row's largest score
// grows.
template <Precision kPrecision>
struct Attend {
  static constexpr unsigned kBlocksAtOnce = 2;

  struct Shared {
    Tile<kPrecision> queries, keys, values, shares;
    float by_row[kTileSize][TileSums::kSharers + 1];
  };
  struct Softmax {
    float largest[TileSums::kRows] = {-INFINITY, -INFINITY};
    float total[TileSums::kRows] = {};  // Over this thread's columns; but see add_in_order().
  };

  kernel::Attention args;
  float scale = 0;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return HeadPart::count(args.shape, args.y.rows); }

  LOCKSTEP_DEVICE void post_largest(const HeadPart& part, unsigned keys, unsigned thread, TileSums& scores,
                                    Shared& shared) const {
    float largest[TileSums::kRows] = {-INFINITY, -INFINITY};
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < TileSums::kCount; ++i) {
      scores.value[i] = part.sees(part.span, keys, thread, i) ? scores.value[i] * scale : -INFINITY;
      largest[TileSums::half(i)] = fmaxf(largest[TileSums::half(i)], scores.value[i]);
    }
    LOCKSTEP_UNROLL
    for (unsigned half = 0; half < TileSums::kRows; ++half)
      shared.by_row[TileSums::row(thread, half)][TileSums::sharer(thread)] = largest[half];
  }

  LOCKSTEP_DEVICE static void post_shares(unsigned thread, TileSums& scores, Softmax& softmax, TileSums& sums,
                                          Shared& shared) {
    float shrink[TileSums::kRows];
    LOCKSTEP_UNROLL
    for (unsigned half = 0; half < TileSums::kRows; ++half) {
      const float before = softmax.largest[half];
      for (unsigned sharer = 0; sharer < TileSums::kSharers; ++sharer)
        softmax.largest[half] =
            fmaxf(softmax.largest[half], shared.by_row[TileSums::row(thread, half)][sharer]);
      shrink[half] = kernel::decay(before - softmax.largest[half]);
      softmax.total[half] *= shrink[half];
    }
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < TileSums::kCount; ++i) {
      const unsigned half = TileSums::half(i);
      scores.value[i] = kernel::decay(scores.value[i] - softmax.largest[half]);
      if (kPrecision != Precision::kFp32) softmax.total[half] += scores.value[i];
      sums.value[i] *= shrink[half];
    }
    shared.shares.take(thread, scores);
  }

  // In fp32, the first of a row's threads keeps its whole total.
  LOCKSTEP_DEVICE static void add_in_order(unsigned keys, unsigned thread, Softmax& softmax,
                                           const Shared& shared) {
    for (unsigned key = 0; key < keys && TileSums::sharer(thread) == 0; ++key) {
      LOCKSTEP_UNROLL
      for (unsigned half = 0; half < TileSums::kRows; ++half)
        softmax.total[half] += shared.shares.value[TileSums::row(thread, half)][key];
    }
  }

  LOCKSTEP_DEVICE void write(const HeadPart& part, unsigned thread, const Softmax& softmax, TileSums& sums,
                             const Shared& shared) const {
    float total[TileSums::kRows] = {};
    LOCKSTEP_UNROLL
    for (unsigned half = 0; half < TileSums::kRows; ++half) {
      const unsigned row = TileSums::row(thread, half);
      for (unsigned sharer = 0; sharer < TileSums::kSharers; ++sharer)
        total[half] += shared.by_row[row][sharer];
      if (part.strip == 0 && TileSums::sharer(thread) == 0 && row < part.rows(part.span))
        args.log_sums(part.row(part.span, row), part.head) =
            softmax.largest[half] + kernel::logarithm(total[half]);
      total[half] = 1 / total[half];
    }
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < TileSums::kCount; ++i) sums.value[i] *= total[TileSums::half(i)];
    unsign_zeros(sums);
    store(thread, sums, part.patch(args.y, narrow_in<kPrecision>(args).y, 0, part.span, part.strip));
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const HeadPart part(args.shape, tile);
    const unsigned rows = part.rows(part.span);
    Own<Block, Softmax> softmax;
    Own<Block, TileSums> sums;
    for (unsigned keys = 0; keys < (args.shape.causal ? part.span + 1 : part.spans); ++keys) {
      Own<Block, TileSums> scores;
      for (unsigned strip = 0; strip < part.strips; ++strip) {
        block.phase([&](unsigned thread) {
          if (keys == 0 || part.strips > 1)
            shared.queries.fill(thread,
                                part.patch(args.qkv, narrow_in<kPrecision>(args).x, 0, part.span, strip));
          shared.keys.fill(thread, part.patch(args.qkv, narrow_in<kPrecision>(args).x, 1, keys, strip));
          if (strip == part.strip)
            shared.values.fill(thread, part.patch(args.qkv, narrow_in<kPrecision>(args).x, 2, keys, strip));
          await_copies();
        });
        add_product<false, false>(block, scores, shared.queries, shared.keys,
                                  {rows, part.rows(keys), part.columns(strip)});
      }
      block.phase([&](unsigned thread) { post_largest(part, keys, thread, scores[thread], shared); });
      block.phase([&](unsigned thread) {
        post_shares(thread, scores[thread], softmax[thread], sums[thread], shared);
      });
      if constexpr (kPrecision == Precision::kFp32)
        block.each([&](unsigned thread) { add_in_order(part.rows(keys), thread, softmax[thread], shared); });
      if (args.noise.threshold > 0) {
        block.phase([&](unsigned thread) {
          drop(scores[thread], part.dropped(args.noise, part.span, keys, thread), args.noise.keep_scale);
          shared.shares.take(thread, scores[thread]);
        });
      }
      add_product<false, true>(block, sums, shared.shares, shared.values,
                               {rows, part.columns(part.strip), part.rows(keys)});
    }
    block.phase([&](unsigned thread) {
      LOCKSTEP_UNROLL
      for (unsigned half = 0; half < TileSums::kRows; ++half)
        shared.by_row[TileSums::row(thread, half)][TileSums::sharer(thread)] = softmax[thread].total[half];
    });
    block.each([&](unsigned thread) { write(part, thread, softmax[thread], sums[thread], shared); });
  }
};

// For each head of each row, dy . y: what the softmax takes from the gradient of every score.
struct HeadDotCell {
  kernel::AttentionBackward args;
  Matrix dots;

  LOCKSTEP_DEVICE void operator()(size_t row, size_t head) const {
    const size_t end = (head + 1) * args.shape.head_dim;
    dots(row, head) = octet_row_sum(head * args.shape.head_dim, end, [&](size_t column) {
      const Spot spot = spot_at(row, column, end);
      Octet dy = load(stored(args.dy, args.narrow.dy), spot);
      const Octet y = load(stored(args.y, args.narrow.y), spot);
      for_octet([&](unsigned i) { dy[i] *= y[i]; });
      return dy;
    });
  }
};

// A block either keeps a span of keys, for their gradients and their values', or a span of queries, for
// theirs. If there is only one span, the keys' block does it all.
template <Precision kPrecision>
struct AttendBackward {
  static constexpr unsigned kBlocksAtOnce =
      kPrecision == Precision::kTf32 ? 1 : 2;  // Or its registers spill.

  struct Shared {
    Tile<kPrecision> queries, keys, values, dy;
    Tile<kPrecision> scores;  // The shares, and then the scores' gradient.
  };

  kernel::AttentionBackward args;
  float scale = 0;
  ConstMatrix dots;

  LOCKSTEP_HOST_DEVICE size_t parts() const { return HeadPart::count(args.shape, args.y.rows); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const {
    return args.shape.positions > kTileSize ? 2 * parts() : parts();
  }

  // Turns scores into shares, and the shares' gradient into the scores'.
  LOCKSTEP_DEVICE void differentiate(const HeadPart& part, unsigned queries, unsigned keys, unsigned thread,
                                     TileSums& scores, TileSums& gradients) const {
    const unsigned dropped = args.noise.threshold > 0 ? part.dropped(args.noise, queries, keys, thread) : 0;
    if (args.noise.threshold > 0) drop(gradients, dropped, args.noise.keep_scale);
    float log_sum[TileSums::kRows] = {};
    float dot[TileSums::kRows] = {};
    LOCKSTEP_UNROLL
    for (unsigned half = 0; half < TileSums::kRows; ++half) {
      if (TileSums::row(thread, half) >= part.rows(queries)) continue;
      log_sum[half] = args.log_sums(part.row(queries, TileSums::row(thread, half)), part.head);
      dot[half] = dots(part.row(queries, TileSums::row(thread, half)), part.head);
    }
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < TileSums::kCount; ++i) {
      const bool sees = part.sees(queries, keys, thread, i);
      scores.value[i] = sees ? kernel::decay(scores.value[i] * scale - log_sum[TileSums::half(i)]) : 0.0F;
      gradients.value[i] =
          sees ? scores.value[i] * (gradients.value[i] - dot[TileSums::half(i)]) * scale : 0.0F;
    }
    if (args.noise.threshold > 0) drop(scores, dropped, args.noise.keep_scale);
  }

  // Leaves the gradient of these queries' scores on these keys in shared memory. With `dvalues`, the block
  // keeps the keys, and adds to it.
  template <class Block>
  LOCKSTEP_DEVICE void score(const Block& block, Shared& shared, const HeadPart& part, unsigned queries,
                             unsigned keys, bool is_first, Own<Block, TileSums>* dvalues) const {
    const bool loads_all = is_first || part.strips > 1;
    Own<Block, TileSums> scores;
    Own<Block, TileSums> gradients;
    // The block's own strip comes last, so that it stays. In fp32 the strips go in order, and it may come
    // again.
    constexpr bool kInOrder = kPrecision == Precision::kFp32;
    const unsigned turns = part.strips + (kInOrder && part.strip + 1 < part.strips ? 1 : 0);
    for (unsigned turn = 0; turn < turns; ++turn) {
      const unsigned in_order = turn < part.strips ? turn : part.strip;
      const unsigned strip = kInOrder ? in_order : (part.strip + 1 + turn) % part.strips;
      block.phase([&](unsigned thread) {
        if (loads_all || dvalues != nullptr) {
          shared.queries.fill(thread, part.patch(args.qkv, narrow_in<kPrecision>(args).x, 0, queries, strip));
          shared.dy.fill(thread, part.patch(args.dy, narrow_in<kPrecision>(args).dy, 0, queries, strip));
        }
        if (loads_all || dvalues == nullptr) {
          shared.keys.fill(thread, part.patch(args.qkv, narrow_in<kPrecision>(args).x, 1, keys, strip));
          shared.values.fill(thread, part.patch(args.qkv, narrow_in<kPrecision>(args).x, 2, keys, strip));
        }
        await_copies();
      });
      if (turn == part.strips) break;
      const Extents extents{part.rows(queries), part.rows(keys), part.columns(strip)};
      add_product<false, false>(block, scores, shared.queries, shared.keys, extents);
      add_product<false, false>(block, gradients, shared.dy, shared.values, extents);
    }
    block.each([&](unsigned thread) {
      differentiate(part, queries, keys, thread, scores[thread], gradients[thread]);
    });
    if (dvalues != nullptr) {
      block.phase([&](unsigned thread) { shared.scores.take(thread, scores[thread]); });
      add_product<true, true>(block, *dvalues, shared.scores, shared.dy,
                              {part.rows(keys), part.columns(part.strip), part.rows(queries)});
    }
    block.phase([&](unsigned thread) { shared.scores.take(thread, gradients[thread]); });
  }

  template <class Block>
  LOCKSTEP_DEVICE void write(const Block& block, const HeadPart& part, unsigned third,
                             Own<Block, TileSums>& sums) const {
    block.each([&](unsigned thread) {
      unsign_zeros(sums[thread]);
      store(thread, sums[thread],
            part.patch(args.dqkv, narrow_in<kPrecision>(args).dx, third, part.span, part.strip));
    });
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    const bool keeps_keys = tile < parts();
    const HeadPart part(args.shape, keeps_keys ? tile : tile - parts());
    const auto extents = [&](unsigned other) {
      return Extents{part.rows(part.span), part.columns(part.strip), part.rows(other)};
    };
    if (keeps_keys) {
      Own<Block, TileSums> dkeys;
      Own<Block, TileSums> dvalues;
      const unsigned first = args.shape.causal ? part.span : 0;
      for (unsigned queries = first; queries < part.spans; ++queries) {
        score(block, shared, part, queries, part.span, queries == first, &dvalues);
        add_product<true, true>(block, dkeys, shared.scores, shared.queries, extents(queries));
      }
      write(block, part, 1, dkeys);
      write(block, part, 2, dvalues);
      if (part.spans > 1) return;
    }
    Own<Block, TileSums> dqueries;
    for (unsigned keys = 0; keys < (args.shape.causal ? part.span + 1 : part.spans); ++keys) {
      if (!keeps_keys) score<Block>(block, shared, part, part.span, keys, keys == 0, nullptr);
      add_product<false, true>(block, dqueries, shared.scores, shared.keys, extents(keys));
    }
    write(block, part, 0, dqueries);
  }
};

}  // namespace lockstep::gpu
