#pragma once

#include <cmath>
#include <cstdint>

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/functions.h"
#include "ops/kernels/segment_kernels.h"

// SegmentReduce without lanes, and its gradient. Only the device knows which segments have several runs, so
// every run that could exist has a slot for its totals: FindRuns says which are used, ReduceRuns fills them
// and does the short segments, and JoinRuns finishes the long ones.
namespace lockstep::gpu {

// The entries are cut into windows of one run's length. In a window, at most one long segment starts, and at
// most one later run of a long segment. So each window has two slots.
struct RunSlots {
  static constexpr std::uint32_t kUnused = 0xFFFFFFFF;

  size_t run_length = 0;
  size_t count = 0;                   // 0 if no segment can be long.
  std::uint32_t* segments = nullptr;  // For each slot.
  float* totals = nullptr;            // For each slot, as wide as y.

  LOCKSTEP_DEVICE static size_t of(size_t first_window, size_t run) {
    return 2 * (first_window + run) + (run == 0 ? 1 : 0);
  }
  // The first entry of the run in this slot, of a segment that starts at `first_entry`.
  LOCKSTEP_DEVICE size_t start(size_t slot, size_t first_entry) const {
    return slot / 2 * run_length + first_entry % run_length;
  }
};

struct FindRunsCell {
  kernel::Segments segments;
  RunSlots slots;

  LOCKSTEP_DEVICE std::uint32_t find(size_t slot) const {
    const size_t window = slot / 2 * slots.run_length;
    const bool is_first = slot % 2 == 1;
    // A first run reaches the window's last entry, and a later run's segment has the window's first.
    const size_t entry = is_first ? window + slots.run_length - 1 : window;
    if (entry < segments.offsets[0] || entry >= segments.offsets[segments.count]) return RunSlots::kUnused;
    const size_t segment = segments.holding(entry);
    const size_t begin = segments.offsets[segment];
    const bool used = segments.length(segment) > slots.run_length && (begin >= window) == is_first &&
                      slots.start(slot, begin) < segments.offsets[segment + 1];
    return used ? static_cast<std::uint32_t>(segment) : RunSlots::kUnused;
  }

  LOCKSTEP_DEVICE void operator()(size_t slot, size_t /*only*/) const { slots.segments[slot] = find(slot); }
};

LOCKSTEP_DEVICE inline float join(kernel::Reduction reduction, float left, float right) {
  if (reduction != kernel::Reduction::kMax) return left + right;
  return larger(left, right);
}

struct Totals {
  float total = 0;
  float squares = 0;  // Only for pairs.
};

LOCKSTEP_DEVICE inline void write_result(const kernel::SegmentReduce& args, size_t segment, size_t length,
                                         size_t column, Totals totals) {
  const float total = length == 0                                  ? 0.0F
                      : args.reduction == kernel::Reduction::kMean ? totals.total / static_cast<float>(length)
                                                                   : totals.total;
  args.y.set(segment, column, total);
  if (args.reduction == kernel::Reduction::kSumAndPairs)
    args.y.set(segment, args.x.width + column, kernel::pair_products(total, totals.squares));
}

// The entries of a unit. The units are the slots, which are the most work and so start first, and then the
// rows of y.
struct RunUnit {
  LOCKSTEP_DEVICE RunUnit(const kernel::SegmentReduce& args, const RunSlots& slots, size_t number)
      : unit(number) {
    const kernel::Segments& segments = args.segments;
    const bool is_slot = unit < slots.count;
    segment = is_slot ? slots.segments[unit] : unit - slots.count;
    exists = !is_slot && segment < args.y.rows;
    if (segment >= segments.count) return;
    begin = segments.offsets[segment];
    end = segments.offsets[segment + 1];
    exists = is_slot || end - begin <= slots.run_length;
    if (is_slot) begin = slots.start(unit, begin);
    if (end - begin > slots.run_length) end = begin + slots.run_length;
  }

  size_t unit = 0;
  bool exists = false;
  size_t segment = 0;
  size_t begin = 0;
  size_t end = 0;
};

// Plain sums of aligned rows. The cells' rows are the units, and a thread takes 16 bytes of each entry.
template <kernel::Element kElement>
struct SumRunCell {
  static constexpr size_t kSize = size_of(kElement);
  static constexpr size_t kColumns = sizeof(Words) / kSize;

  kernel::SegmentReduce args;
  RunSlots slots;

  static bool takes(const kernel::SegmentReduce& sum) {
    return sum.reduction == kernel::Reduction::kSum && sum.segments.weights == nullptr &&
           sum.partials() == 1 && sum.y.element == kElement && is_aligned(sum.x.data) &&
           is_aligned(sum.y.data) && (sum.x.width | sum.x.stride | sum.y.stride) % kColumns == 0;
  }

  LOCKSTEP_DEVICE Octet add_up(const RunUnit& work, const char* column) const {
    constexpr unsigned kLoadsInFlight = 6;  // Only the additions need be serial.
    Octet totals;
    for (size_t first = work.begin; first < work.end; first += kLoadsInFlight) {
      Words terms[kLoadsInFlight] = {};  // A total starts from +0, so adding +0 leaves its bits.
      LOCKSTEP_UNROLL
      for (unsigned i = 0; i < kLoadsInFlight; ++i) {
        if (first + i < work.end)
          terms[i] = read_aligned<Words>(column + args.segments.row(first + i) * args.x.stride * kSize);
      }
      LOCKSTEP_UNROLL
      for (const Words& term : terms) {
        LOCKSTEP_UNROLL
        for (unsigned i = 0; i < kColumns; ++i) totals[i] += element_of<kElement>(term, i);
      }
    }
    return totals;
  }

  LOCKSTEP_DEVICE void operator()(size_t unit, size_t piece) const {
    const RunUnit work(args, slots, unit);
    if (!work.exists) return;
    const Octet totals = add_up(work, static_cast<const char*>(args.x.data) + piece * sizeof(Words));
    if (unit < slots.count)
      return store(slots.totals + unit * args.y.width + piece * kColumns, kColumns, totals);
    write_aligned(
        static_cast<char*>(args.y.data) + work.segment * args.y.stride * kSize + piece * sizeof(Words),
        words_of<kElement>(totals.value));
  }
};

// Every other reduction: a thread for each partial of each column of a unit.
template <kernel::Element kElement>
struct ReduceRuns {
  static constexpr unsigned kBlocksAtOnce = 3;  // Or its registers spill.

  struct Shared {
    float partials[kBlockThreads];
  };

  kernel::SegmentReduce args;
  RunSlots slots;

  struct Work : RunUnit {
    size_t partial = 0;
    size_t column = 0;
  };

  LOCKSTEP_HOST_DEVICE size_t span() const { return args.partials() * args.x.width; }
  LOCKSTEP_HOST_DEVICE size_t tiles() const {
    return ceil_div((slots.count + args.y.rows) * span(), kBlockThreads);
  }

  LOCKSTEP_DEVICE Work work_of(size_t index) const {
    Work work{RunUnit(args, slots, index / span())};
    const auto place = static_cast<unsigned>(index - work.unit * span());
    work.partial = place / static_cast<unsigned>(args.x.width);
    work.column = place - work.partial * args.x.width;
    return work;
  }

  LOCKSTEP_DEVICE Totals add_up(const Work& work) const {
    constexpr unsigned kLoadsInFlight = 8;  // Only the additions need be serial.
    const kernel::Segments& segments = args.segments;
    const kernel::ConstElements x{args.x.data, args.x.rows, args.x.width, args.x.stride, kElement};
    const bool counts_ties = args.reduction == kernel::Reduction::kTies && work.begin < work.end;
    const float maximum = counts_ties ? args.maxima.get(work.segment, work.column) : 0.0F;
    const size_t step = args.partials();
    Totals totals{args.reduction == kernel::Reduction::kMax ? -INFINITY : 0.0F};
    for (size_t first = work.begin + work.partial; first < work.end; first += kLoadsInFlight * step) {
      float terms[kLoadsInFlight];
      LOCKSTEP_UNROLL
      for (unsigned i = 0; i < kLoadsInFlight; ++i) {
        const size_t entry = first + i * step < work.end ? first + i * step : first;
        terms[i] = x.get(segments.row(entry), work.column);
        if (kElement == kernel::Element::kFloat32 && segments.weights != nullptr)
          terms[i] *= segments.weights[entry];
      }
      LOCKSTEP_UNROLL
      for (unsigned i = 0; i < kLoadsInFlight; ++i) {
        if (first + i * step >= work.end) break;
        const float tie = terms[i] == maximum || std::isnan(terms[i]) ? 1.0F : 0.0F;
        totals = {join(args.reduction, totals.total, counts_ties ? tie : terms[i]),
                  totals.squares + terms[i] * terms[i]};
      }
    }
    return totals;
  }

  LOCKSTEP_DEVICE void write(const Work& work, Totals totals) const {
    if (work.unit >= slots.count)
      return write_result(args, work.segment, work.end - work.begin, work.column, totals);
    float* kept = slots.totals + work.unit * args.y.width + work.column;
    kept[0] = totals.total;
    if (args.reduction == kernel::Reduction::kSumAndPairs) kept[args.x.width] = totals.squares;
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    if (args.partials() == 1) {
      return block.each([&](unsigned thread) {
        const Work work = work_of(tile * kBlockThreads + thread);
        if (work.exists) write(work, add_up(work));
      });
    }
    block.phase([&](unsigned thread) {
      const Work work = work_of(tile * kBlockThreads + thread);
      if (work.exists) shared.partials[thread] = add_up(work).total;
    });
    block.phase([&](unsigned thread) {
      if (thread % kernel::SegmentReduce::kNarrowSpan >= args.x.width) return;
      const Work work = work_of(tile * kBlockThreads + thread);
      if (!work.exists) return;
      float* partials = shared.partials + thread;
      for (size_t half = kernel::SegmentReduce::kNarrowSpan / 2; half >= args.x.width; half /= 2) {
        for (size_t at = 0; at < half; at += args.x.width)
          partials[at] = join(args.reduction, partials[at], partials[at + half]);
      }
      write(work, {partials[0]});
    });
  }
};

// A tile folds a strip of columns of the long segment that starts in one window, three levels of the tree at
// a time.
struct JoinRuns {
  static constexpr size_t kStripWidth = 32;
  static constexpr unsigned kFan = 8;
  struct Shared {};

  kernel::SegmentReduce args;
  RunSlots slots;

  LOCKSTEP_HOST_DEVICE size_t strips() const { return ceil_div(args.x.width, kStripWidth); }
  LOCKSTEP_HOST_DEVICE size_t tiles() const { return slots.count / 2 * strips(); }

  // The tree over at(0) to at(count - 1), or over the first kFan of them.
  template <class At>
  LOCKSTEP_DEVICE float folded(size_t count, const At& at) const {
    float values[kFan] = {};
    LOCKSTEP_UNROLL
    for (unsigned i = 0; i < kFan; ++i) values[i] = i < count ? at(i) : 0.0F;
    LOCKSTEP_UNROLL
    for (unsigned apart = 1; apart < kFan; apart *= 2) {
      LOCKSTEP_UNROLL
      for (unsigned i = 0; i < kFan; i += 2 * apart) {
        if (i + apart < count) values[i] = join(args.reduction, values[i], values[i + apart]);
      }
    }
    return values[0];
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& /*shared*/, size_t tile) const {
    const std::uint32_t segment = slots.segments[tile / strips() * 2 + 1];
    if (segment == RunSlots::kUnused) return;
    const size_t first_window = tile / strips();
    const size_t length = args.segments.length(segment);
    const size_t runs = ceil_div(length, slots.run_length);
    const size_t first_column = tile % strips() * kStripWidth;
    const size_t columns =
        args.x.width - first_column < kStripWidth ? args.x.width - first_column : kStripWidth;
    const auto totals = [&](size_t run) {
      return slots.totals + RunSlots::of(first_window, run) * args.y.width + first_column;
    };
    for (size_t step = 1; step < runs; step *= kFan) {
      block.phase([&](unsigned thread) {
        const size_t apart = kBlockThreads / kStripWidth * kFan * step;
        if (thread % kStripWidth >= columns) return;
        for (size_t left = thread / kStripWidth * kFan * step; left + step < runs; left += apart) {
          for (size_t at = thread % kStripWidth; at + first_column < args.y.width; at += args.x.width) {
            totals(left)[at] =
                folded(ceil_div(runs - left, step), [&](unsigned i) { return totals(left + i * step)[at]; });
          }
        }
      });
    }
    block.each([&](unsigned thread) {
      if (thread >= columns) return;
      const float* root = totals(0) + thread;
      write_result(args, segment, length, first_column + thread,
                   {root[0], root[args.y.width - args.x.width]});
    });
  }
};

// A thread finds its segment once, and walks on from there through a few entries of one column.
struct SpreadCell {
  static constexpr size_t kEntries = 8;

  kernel::SegmentReduceBackward args;
  const float* ties = nullptr;

  LOCKSTEP_DEVICE void spread(size_t segment, size_t entry, size_t column) const {
    const kernel::Segments& segments = args.segments;
    const float weight = segments.weights != nullptr ? segments.weights[entry] : 1.0F;
    float gradient = args.dy.get(segment, column);
    if (args.reduction == kernel::Reduction::kMean) {
      gradient /= static_cast<float>(segments.length(segment));
    } else if (args.reduction != kernel::Reduction::kSum) {
      const float value = weight * args.x.get(segments.row(entry), column);
      const float y = args.y.get(segment, column);
      if (args.reduction == kernel::Reduction::kMax) {
        gradient = value == y || std::isnan(value) ? gradient / ties[segment * args.dx.width + column] : 0.0F;
      } else {
        gradient += args.dy.get(segment, args.dx.width + column) * (y - value);
      }
    }
    args.dx.set(args.by_entry ? entry : segments.row(entry), column, weight * gradient);
  }

  LOCKSTEP_DEVICE void operator()(size_t group, size_t column) const {
    const kernel::Segments& segments = args.segments;
    const size_t first = segments.offsets[0] + group * kEntries;
    const size_t end = segments.offsets[segments.count];
    size_t segment = 0;
    for (size_t entry = first; entry < first + kEntries && entry < end; ++entry) {
      if (entry == first || entry >= segments.offsets[segment + 1]) segment = segments.holding(entry);
      spread(segment, entry, column);
    }
  }
};

}  // namespace lockstep::gpu
