#include "ops/kernels/cpu/segments.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "devices/thread_pool.h"

// How threads share segments. The order of a sum is in the kernel's definition, so no cut changes a bit.
namespace lockstep::cpu {
namespace {

std::size_t rows_per_task(std::size_t width) {
  constexpr std::size_t kElementsPerTask = std::size_t{1} << 18;
  constexpr std::size_t kCostOfRow = 4;
  return ceil_div(kElementsPerTask, width + kCostOfRow);
}

void reduce_long_segment(const SegmentLoops& loops, const kernel::SegmentReduce& args, std::size_t segment) {
  const std::size_t first = args.segments.offsets[segment];
  const std::size_t length = args.segments.length(segment);
  const std::size_t run_length = args.run_length();
  const std::size_t runs = ceil_div(length, run_length);
  const auto memory = Array<float>::allocate(runs * args.y.width);
  const Matrix totals = packed_matrix(memory.data(), runs, args.y.width);
  parallel_blocks(
      runs, ceil_div(rows_per_task(args.x.width), run_length), [&](std::size_t begin, std::size_t end) {
        for (std::size_t run = begin; run < end; ++run) {
          loops.run_totals(args, segment,
                           {first + run * run_length, first + std::min(length, (run + 1) * run_length)},
                           totals.row(run));
        }
      });
  loops.join_runs(args, segment, totals);
}

}  // namespace

void segment_reduce(const kernel::SegmentReduce& args) {
  const kernel::Segments& segments = args.segments;
  const std::size_t size = kernel::size_of(args.y.element);
  if (args.y.width == 0) return;
  for (std::size_t row = segments.count; row < args.y.rows; ++row)
    std::memset(static_cast<std::byte*>(args.y.data) + row * args.y.stride * size, 0, args.y.width * size);
  if (segments.count == 0) return;

  // A segment costs as much as an entry, so that empty ones are shared too.
  const auto work_before = [&](std::size_t segment) {
    return segments.offsets[segment] - segments.offsets[0] + segment;
  };
  const auto first_from = [&](std::size_t work) {
    std::size_t low = 0;
    for (std::size_t high = segments.count; low < high;) {
      const std::size_t middle = (low + high) / 2;
      if (work_before(middle) < work) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  const SegmentLoops& loops = segment_loops();
  parallel_blocks(work_before(segments.count), rows_per_task(args.x.width),
                  [&](std::size_t from, std::size_t to) {
                    const std::size_t end = first_from(to);
                    for (std::size_t next = first_from(from); next < end; ++next) {
                      next = loops.short_segments(args, {next, end});
                      if (next < end) reduce_long_segment(loops, args, next);
                    }
                  });
}

void segment_reduce_backward(const kernel::SegmentReduceBackward& args) {
  const kernel::Segments& segments = args.segments;
  if (segments.count == 0 || args.dx.width == 0) return;
  Array<float> ties;
  if (args.reduction == kernel::Reduction::kMax) {
    ties = Array<float>::allocate(segments.count * args.x.width);
    segment_reduce(args.ties_into(ties.data()));
  }
  const std::size_t first = segments.offsets[0];
  const SegmentLoops& loops = segment_loops();
  parallel_blocks(segments.offsets[segments.count] - first, rows_per_task(args.dx.width),
                  [&](std::size_t begin, std::size_t end) {
                    loops.spread(args, ties.data(), {first + begin, first + end});
                  });
}

}  // namespace lockstep::cpu
