#include <bit>
#include <cmath>
#include <vector>

#include "ops/kernels/reference/reference.h"

namespace lockstep::reference {
namespace {

using kernel::Reduction;
using std::size_t;

float entry_of(const kernel::Segments& segments, const kernel::ConstElements& x, size_t entry,
               size_t column) {
  const float value = x.get(segments.row(entry), column);
  return segments.weights != nullptr ? segments.weights[entry] * value : value;
}

bool is_tie(float value, float maximum) { return value == maximum || std::isnan(value); }

// One column's sum over entries [begin, end): there is at least one, and all lie in the subtree of
// `lane_count` lanes that starts at `first_lane`.
float lane_sum(const kernel::SegmentReduce& args, size_t column, size_t begin, size_t end, size_t first_lane,
               size_t lane_count) {
  if (lane_count == 1) {
    float total = entry_of(args.segments, args.x, begin, column);
    for (size_t i = begin + 1; i < end; ++i) total += entry_of(args.segments, args.x, i, column);
    return total;
  }
  const size_t half = lane_count / 2;
  size_t middle = begin;
  while (middle < end && args.segments.lanes[middle] < first_lane + half) ++middle;
  const auto left = [&] { return lane_sum(args, column, begin, middle, first_lane, half); };
  const auto right = [&] { return lane_sum(args, column, middle, end, first_lane + half, half); };
  if (middle == begin) return right();
  if (middle == end) return left();
  return left() + right();
}

template <class Term>
float reduce_runs(const kernel::SegmentReduce& args, size_t begin, size_t end, const Term& term) {
  const bool is_max = args.reduction == Reduction::kMax;
  const auto join = [&](float left, float right) {
    if (!is_max) return left + right;
    return right > left || std::isnan(right) ? right : left;
  };
  if (const size_t runs = ceil_div(end - begin, args.run_length()); runs > 1) {
    const size_t middle = begin + std::bit_floor(runs - 1) * args.run_length();
    return join(reduce_runs(args, begin, middle, term), reduce_runs(args, middle, end, term));
  }
  std::vector<float> partials(args.partials(), is_max ? -INFINITY : 0.0F);
  for (size_t i = begin; i < end; ++i) {
    float& partial = partials[(i - begin) % partials.size()];
    partial = join(partial, term(i));
  }
  for (size_t half = partials.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) partials[i] = join(partials[i], partials[i + half]);
  }
  return partials[0];
}

float reduce(const kernel::SegmentReduce& args, size_t segment, size_t column) {
  const kernel::Segments& segments = args.segments;
  if (segment >= segments.count || segments.length(segment) == 0) return 0;
  const size_t begin = segments.offsets[segment];
  const size_t end = segments.offsets[segment + 1];
  if (segments.lanes != nullptr) return lane_sum(args, column, begin, end, 0, kernel::kMaxLanes);
  const auto entry = [&](size_t i) { return entry_of(segments, args.x, i, column % args.x.width); };
  if (args.reduction == Reduction::kTies) {
    return reduce_runs(args, begin, end, [&](size_t i) {
      return is_tie(entry(i), args.maxima.get(segment, column)) ? 1.0F : 0.0F;
    });
  }
  const float total = reduce_runs(args, begin, end, entry);
  if (column >= args.x.width)
    return kernel::pair_products(
        total, reduce_runs(args, begin, end, [&](size_t i) { return entry(i) * entry(i); }));
  return args.reduction == Reduction::kMean ? total / static_cast<float>(end - begin) : total;
}

float entry_gradient(const kernel::SegmentReduceBackward& args, size_t segment, size_t entry, size_t column,
                     float ties) {
  const float dy = args.dy.get(segment, column);
  if (args.reduction == Reduction::kSum) return dy;
  if (args.reduction == Reduction::kMean) return dy / static_cast<float>(args.segments.length(segment));
  const float value = entry_of(args.segments, args.x, entry, column);
  const float y = args.y.get(segment, column);
  if (args.reduction == Reduction::kMax) return is_tie(value, y) ? dy / ties : 0;
  return dy + args.dy.get(segment, args.dx.width + column) * (y - value);
}

}  // namespace

void run(const kernel::SegmentReduce& args) {
  for (size_t segment = 0; segment < args.y.rows; ++segment) {
    for (size_t column = 0; column < args.y.width; ++column)
      args.y.set(segment, column, reduce(args, segment, column));
  }
}

void run(const kernel::SegmentReduceBackward& args) {
  const kernel::Segments& segments = args.segments;
  const size_t width = args.dx.width;
  std::vector<float> ties(segments.count * width);
  if (args.reduction == Reduction::kMax) run(args.ties_into(ties.data()));
  for (size_t s = 0; s < segments.count; ++s) {
    for (size_t i = segments.offsets[s]; i < segments.offsets[s + 1]; ++i) {
      for (size_t c = 0; c < width; ++c) {
        const float gradient = entry_gradient(args, s, i, c, ties[s * width + c]);
        args.dx.set(args.by_entry ? i : segments.row(i), c,
                    segments.weights != nullptr ? segments.weights[i] * gradient : gradient);
      }
    }
  }
}

}  // namespace lockstep::reference
