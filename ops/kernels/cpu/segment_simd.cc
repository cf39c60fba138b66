#include <bit>
#include <cmath>
#include <cstring>

#include "ops/kernels/cpu/segments.h"
#include "ops/kernels/cpu/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/cpu/segment_simd.cc"
#include <hwy/foreach_target.h>

#include "ops/kernels/cpu/elements-inl.h"
#include "ops/kernels/cpu/real-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

using kernel::Reduction;
using kernel::SegmentReduce;
using std::size_t;

constexpr size_t kLineBytes = 64;
constexpr size_t kStreamAheadBytes = 8192;

HWY_INLINE hn::Mask<Floats> is_tie(Vector value, Vector maximum) {
  return hn::Or(hn::Eq(value, maximum), hn::IsNaN(value));
}

// By address, since it may lie past the end of the array.
HWY_INLINE void prefetch_at(const void* start, size_t bytes) {
  __builtin_prefetch(std::bit_cast<const void*>(reinterpret_cast<std::uintptr_t>(start) + bytes));
}

// Keeps a run's totals for the tree.
struct KeepTotals {
  float* totals;
  size_t width;

  template <class At>
  HWY_INLINE void operator()(Vector total, At at) const {
    at.store(total, totals);
  }
  template <class At>
  HWY_INLINE void operator()(Vector total, Vector squares, At at) const {
    at.store(total, totals);
    at.store(squares, totals + width);
  }
};

// Turns a segment's totals into its row of y.
struct WriteResult {
  const SegmentReduce& args;
  size_t segment;
  size_t length;

  template <class At>
  HWY_INLINE void operator()(Vector total, At at) const {
    if (args.reduction != Reduction::kSum) {
      if (args.reduction == Reduction::kMean) total = hn::Div(total, splat(static_cast<float>(length)));
      if (length == 0) total = zeros();
    }
    if (args.y.element == kernel::Element::kFloat32) return store(total, row_of<float>(args.y, segment), at);
    if (args.y.element == kernel::Element::kFloat16)
      return store(total, row_of<hwy::float16_t>(args.y, segment), at);
    store(total, row_of<hwy::bfloat16_t>(args.y, segment), at);
  }
  template <class At>
  HWY_INLINE void operator()(Vector total, Vector squares, At at) const {
    auto* y = row_of<float>(args.y, segment);
    at.store(total, y);
    at.store(pair_products(total, squares).vector, y + args.x.width);
  }
};

// Reduces one run of rows of type T. A mean is a sum until it is written.
template <Reduction kReduction, class T>
struct Run {
  const SegmentReduce& args;
  size_t segment;
  Range entries;

  HWY_INLINE static Vector start() { return kReduction == Reduction::kMax ? splat(-INFINITY) : zeros(); }
  HWY_INLINE static Vector join(Vector left, Vector right) {
    return kReduction == Reduction::kMax ? larger(left, right) : hn::Add(left, right);
  }

  template <class Emit>
  HWY_INLINE void reduce(bool is_narrow, const Emit& emit) const {
    if constexpr (kReduction <= Reduction::kMax) {
      if (is_narrow) return narrow(emit);
    }
    constexpr size_t kStripVectors = 4;
    const size_t width = args.x.width;
    size_t column = 0;
    for (; column + kStripVectors * kWidth <= width; column += kStripVectors * kWidth)
      strip<kStripVectors>(Whole{column}, emit);
    for (; column + kWidth <= width; column += kWidth) strip<1>(Whole{column}, emit);
    if (column < width) strip<1>(Tail{column, width - column}, emit);
  }

  // Some vectors' worth of columns, whose totals stay in registers.
  template <size_t kVectors, class At, class Emit>
  HWY_INLINE void strip(At at, const Emit& emit) const {
    const kernel::Segments& segments = args.segments;
    const size_t row_bytes = args.x.stride * sizeof(T);
    const size_t stream_ahead = HWY_MAX(kStreamAheadBytes, 8 * row_bytes);
    Vector totals[kVectors];
    Vector squares[kVectors];
    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) {
      totals[v] = start();
      squares[v] = zeros();
    }
    for (size_t i = entries.begin; i < entries.end; ++i) {
      const T* row = row_of<T>(args.x, segments.row(i));
      const bool in_order = segments.order == nullptr;
      const T* later =
          in_order ? row : row_of<T>(args.x, segments.order[HWY_MIN(i + kLookAhead, segments.entries - 1)]);
      HWY_UNROLL(4)
      for (size_t line = 0; line < kVectors * kWidth * sizeof(T); line += kLineBytes)
        prefetch_at(later + at.column, line + (in_order ? stream_ahead : 0));
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        Vector term = load(row + v * kWidth, at);
        if (std::is_same_v<T, float> && segments.weights != nullptr)
          term = hn::Mul(splat(segments.weights[i]), term);
        if constexpr (kReduction == Reduction::kTies)
          term = hn::IfThenElseZero(is_tie(term, load(row_of<T>(args.maxima, segment) + v * kWidth, at)),
                                    splat(1));
        if constexpr (kReduction == Reduction::kSumAndPairs)
          squares[v] = hn::Add(squares[v], hn::Mul(term, term));
        totals[v] = join(totals[v], term);
      }
    }
    HWY_UNROLL(4)
    for (size_t v = 0; v < kVectors; ++v) {
      if constexpr (kReduction == Reduction::kSumAndPairs) {
        emit(totals[v], squares[v], at);
      } else {
        emit(totals[v], at);
      }
      at.column += kWidth;
    }
  }

  // The run's rows end to end: where they lie, or else copied to `room`.
  HWY_INLINE const T* adjoining(T* room) const {
    const kernel::Segments& segments = args.segments;
    const size_t width = args.x.width;
    if (segments.order == nullptr && args.x.stride == width) return row_of<T>(args.x, entries.begin);
    T* next = room;
    for (size_t i = entries.begin; i < entries.end; ++i, next += width) {
      const T* row = row_of<T>(args.x, segments.row(i));
      *next = *row;
      if (width > 1) std::memcpy(static_cast<void*>(next), row, width * sizeof(T));
    }
    return room;
  }

  // Vectors lie along the rows, so that their elements are the partials.
  template <class Emit>
  HWY_INLINE void narrow(const Emit& emit) const {
    constexpr size_t kSpan = SegmentReduce::kNarrowSpan;
    constexpr size_t kVectors = kSpan / kWidth;
    const size_t width = args.x.width;
    // As bytes, because Highway's 16-bit types would be cleared.
    alignas(T) std::byte room[SegmentReduce::kPartialLength * kSpan * sizeof(T)];
    const T* from = adjoining(reinterpret_cast<T*>(room));
    size_t left = (entries.end - entries.begin) * width;
    Vector partials[kVectors];
    HWY_UNROLL(8)
    for (Vector& partial : partials) partial = start();
    for (; left >= kSpan; left -= kSpan, from += kSpan) {
      HWY_UNROLL(2)
      for (size_t line = 0; line < kSpan * sizeof(T); line += kLineBytes)
        prefetch_at(from, kStreamAheadBytes + line);
      HWY_UNROLL(8)
      for (size_t v = 0; v < kVectors; ++v) partials[v] = join(partials[v], load(from, Whole{v * kWidth}));
    }
    HWY_UNROLL(8)
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t first = HWY_MIN(left, v * kWidth);
      const Tail rest{first, HWY_MIN(left - first, kWidth)};
      partials[v] =
          join(partials[v], hn::IfThenElse(hn::FirstN(Floats(), rest.count), load(from, rest), start()));
    }
    HWY_UNROLL(3)
    for (size_t half = kVectors / 2; half > 0; half /= 2) {
      HWY_UNROLL(4)
      for (size_t v = 0; v < half; ++v) {
        if (half * kWidth >= width) partials[v] = join(partials[v], partials[v + half]);
      }
    }
    HWY_UNROLL(4)
    for (size_t half = kWidth / 2; half > 0; half /= 2) {
      if (half >= width) partials[0] = join(partials[0], hn::SlideDownLanes(Floats(), partials[0], half));
    }
    HWY_UNROLL(2)
    for (size_t column = 0; column < kSpan / 4; column += kWidth) {
      if (column < width) emit(partials[column / kWidth], Tail{column, HWY_MIN(width, kWidth)});
    }
  }
};

// Adds entries [begin, end) as an expression is evaluated: two neighbouring lanes meet in the tree at the
// highest bit in which their numbers differ, and the lower meetings come first.
template <class At>
HWY_INLINE Vector lane_sum(const SegmentReduce& args, size_t begin, size_t end, At at) {
  const kernel::Segments& segments = args.segments;
  Vector waiting[kernel::kTreeDepth];
  unsigned meetings = 0;  // Bit b is set while waiting[b] holds a left side.
  const auto finish = [&](Vector sum, unsigned due) {
    for (meetings ^= due; due != 0; due &= due - 1) sum = hn::Add(waiting[std::countr_zero(due)], sum);
    return sum;
  };
  const auto entry = [&](size_t i) {
    hwy::Prefetch(row_of<float>(args.x, segments.order[HWY_MIN(i + 2 * kLookAhead, segments.entries - 1)]) +
                  at.column);
    return at.load(row_of<float>(args.x, segments.order[i]));
  };
  Vector sum = entry(begin);
  for (size_t i = begin + 1; i < end; ++i) {
    const unsigned differing = segments.lanes[i] ^ segments.lanes[i - 1];
    if (differing == 0) {
      sum = hn::Add(sum, entry(i));
      continue;
    }
    const unsigned meeting = std::bit_floor(differing);
    waiting[std::countr_zero(meeting)] = finish(sum, meetings & (meeting - 1));
    meetings |= meeting;
    sum = entry(i);
  }
  return finish(sum, meetings);
}

void lane_sums(const SegmentReduce& shared_args, Range segments) {
  const SegmentReduce args = shared_args;  // A copy that stores cannot alias.
  for (size_t s = segments.begin; s < segments.end; ++s) {
    across_table_row(args.y.width, [&](auto at) {
      at.store(lane_sum(args, args.segments.offsets[s], args.segments.offsets[s + 1], at),
               row_of<float>(args.y, s));
    });
  }
}

template <Reduction kReduction, class T>
struct Loops {
  HWY_NOINLINE static size_t short_segments(const SegmentReduce& shared_args, Range segments) {
    const SegmentReduce args = shared_args;
    const size_t run_length = args.run_length();
    const bool is_narrow = args.partials() > 1;
    for (size_t s = segments.begin; s < segments.end; ++s) {
      const Range entries{args.segments.offsets[s], args.segments.offsets[s + 1]};
      if (entries.end - entries.begin > run_length) return s;
      Run<kReduction, T>{args, s, entries}.reduce(is_narrow,
                                                  WriteResult{args, s, entries.end - entries.begin});
    }
    return segments.end;
  }

  HWY_NOINLINE static void run_totals(const SegmentReduce& args, size_t segment, Range entries,
                                      float* totals) {
    Run<kReduction, T>{args, segment, entries}.reduce(args.partials() > 1, KeepTotals{totals, args.x.width});
  }
};

template <class Body>
HWY_INLINE auto with_loops(const SegmentReduce& args, const Body& body) {
  if (args.reduction == Reduction::kSumAndPairs) return body(Loops<Reduction::kSumAndPairs, float>());
  return with_type(args.x.element, [&]<class T>(T /*type*/) {
    if (args.reduction == Reduction::kMax) return body(Loops<Reduction::kMax, T>());
    if (args.reduction == Reduction::kTies) return body(Loops<Reduction::kTies, T>());
    return body(Loops<Reduction::kSum, T>());
  });
}

size_t short_segments(const SegmentReduce& args, Range segments) {
  if (args.segments.lanes == nullptr)
    return with_loops(args, [&](auto loops) { return loops.short_segments(args, segments); });
  lane_sums(args, segments);
  return segments.end;
}

void run_totals(const SegmentReduce& args, size_t segment, Range entries, float* totals) {
  with_loops(args, [&](auto loops) { loops.run_totals(args, segment, entries, totals); });
}

void join_runs(const SegmentReduce& args, size_t segment, Matrix totals) {
  for (size_t step = 1; step < totals.rows; step *= 2) {
    for (size_t run = 0; run + step < totals.rows; run += 2 * step) {
      across(totals.width, [&](auto at) {
        const Vector left = at.load(totals.row(run));
        const Vector right = at.load(totals.row(run + step));
        at.store(args.reduction == Reduction::kMax ? larger(left, right) : hn::Add(left, right),
                 totals.row(run));
      });
    }
  }
  const WriteResult write{args, segment, args.segments.length(segment)};
  across(args.x.width, [&](auto at) {
    if (args.reduction != Reduction::kSumAndPairs) return write(at.load(totals.data), at);
    write(at.load(totals.data), at.load(totals.data + args.x.width), at);
  });
}

template <class T>
HWY_INLINE void spread_to_entry(const kernel::SegmentReduceBackward& args, const float* ties, size_t segment,
                                size_t i) {
  const kernel::Segments& segments = args.segments;
  const size_t width = args.dx.width;
  const T* dy = row_of<T>(args.dy, segment);
  const Vector weight = splat(segments.weights != nullptr ? segments.weights[i] : 1);
  across(width, [&](auto at) {
    Vector gradient = load(dy, at);
    if (args.reduction == Reduction::kMean) {
      gradient = hn::Div(gradient, splat(static_cast<float>(segments.length(segment))));
    } else if (args.reduction != Reduction::kSum) {
      const Vector entry = hn::Mul(weight, load(row_of<T>(args.x, segments.row(i)), at));
      const Vector y = load(row_of<T>(args.y, segment), at);
      gradient =
          args.reduction == Reduction::kMax
              ? hn::IfThenElseZero(is_tie(entry, y), hn::Div(gradient, at.load(ties + segment * width)))
              : hn::Add(gradient, hn::Mul(load(dy + width, at), hn::Sub(y, entry)));
    }
    store(hn::Mul(weight, gradient), row_of<T>(args.dx, args.by_entry ? i : segments.row(i)), at);
  });
}

// Copies the first of some bytes over the rest, in pieces that double up to a size that stays in the cache.
void repeat(void* start, size_t first, size_t total) {
  constexpr size_t kLargestPiece = 4096;
  for (size_t done = first, piece = first; done < total; done += piece) {
    if (done <= kLargestPiece) piece = done;
    std::memcpy(static_cast<std::byte*>(start) + done, start, HWY_MIN(piece, total - done));
  }
}

template <class T>
HWY_NOINLINE void spread_as(const kernel::SegmentReduceBackward& shared_args, const float* ties,
                            Range entries) {
  const kernel::SegmentReduceBackward args = shared_args;
  const kernel::Segments& segments = args.segments;
  const size_t row_bytes = args.dx.width * sizeof(T);
  const bool rows_repeat = args.reduction <= Reduction::kMean && segments.weights == nullptr &&
                           segments.order == nullptr && args.dx.stride == args.dx.width;
  for (size_t i = entries.begin, s = segments.holding(i); i < entries.end; ++s) {
    const size_t end = HWY_MIN(size_t{segments.offsets[s + 1]}, entries.end);
    if (rows_repeat && row_bytes < kLineBytes && i < end) {
      spread_to_entry<T>(args, ties, s, i);
      repeat(row_of<T>(args.dx, i), row_bytes, (end - i) * row_bytes);
      i = end;
    }
    for (; i < end; ++i) spread_to_entry<T>(args, ties, s, i);
  }
}

void spread(const kernel::SegmentReduceBackward& args, const float* ties, Range entries) {
  with_type(args.dx.element, [&]<class T>(T /*type*/) { spread_as<T>(args, ties, entries); });
}

template <class Id>
size_t changes(const Id* ids, size_t count, Id* places) {
  const hn::CappedTag<Id, 16> tag;
  constexpr size_t kStep = hn::MaxLanes(tag);
  constexpr size_t kAtOnce = 4 * kStep;
  size_t found = 0;
  size_t i = 1;
  for (; i + kAtOnce <= count + 1; i += kAtOnce) {
    // Within a long segment this is all that there is to do.
    const auto before = hn::Set(tag, ids[i - 1]);
    auto differences = hn::Zero(tag);
    HWY_UNROLL(4)
    for (size_t at = i; at < i + kAtOnce; at += kStep) {
      prefetch_at(ids + at, kStreamAheadBytes);
      differences = hn::Or(differences, hn::Xor(hn::LoadU(tag, ids + at), before));
    }
    if (hn::AllTrue(tag, hn::Eq(differences, hn::Zero(tag)))) continue;
    for (size_t at = i; at < i + kAtOnce; at += kStep) {
      const auto differs = hn::Ne(hn::LoadU(tag, ids + at), hn::LoadU(tag, ids + at - 1));
      hn::StoreU(hn::Compress(hn::Iota(tag, at), differs), tag, places + found);
      found += hn::CountTrue(tag, differs);
    }
  }
  for (; i <= count; ++i) {
    if (ids[i] != ids[i - 1]) places[found++] = static_cast<Id>(i);
  }
  return found;
}

const SegmentLoops* segment_table() {
  static constexpr SegmentLoops kLoops{short_segments,        run_totals,           join_runs, spread,
                                       changes<std::int32_t>, changes<std::int64_t>};
  return &kLoops;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(segment_table);
const SegmentLoops& segment_loops() { return *HWY_DYNAMIC_DISPATCH(segment_table)(); }

}  // namespace lockstep::cpu
#endif
