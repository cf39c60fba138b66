#include <lockstep/segment.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <map>
#include <mutex>
#include <numeric>
#include <stdexcept>

#include "api/devices/device_probe.h"
#include "base/bytes.h"
#include "devices/cuda_guest.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/segments.h"

namespace lockstep {

struct Segments::Grouping {
  Array<std::uint32_t> offsets;
  Array<std::uint32_t> order;  // Empty if the ids are sorted.
  std::size_t rows = 0;
  std::shared_ptr<Kernels> gpu;  // If set, the arrays are in its memory.
};

namespace {

using kernel::Reduction;
using std::size_t;

constexpr size_t kMostRows = std::numeric_limits<std::uint32_t>::max() - 1;

template <class... Values>
void expect(bool holds, fmt::format_string<const Values&...> problem, const Values&... values) {
  if (!holds) throw std::invalid_argument(fmt::format(problem, values...));
}

void expect_within_limits(size_t rows, size_t count) {
  expect(rows <= kMostRows && count <= kMostRows,
         "there are {} rows in {} segments, and the most of either is {}", rows, count, kMostRows);
}

size_t find_changes(const std::int32_t* ids, size_t count, std::int32_t* places) {
  return cpu::segment_loops().changes32(ids, count, places);
}
size_t find_changes(const std::int64_t* ids, size_t count, std::int64_t* places) {
  return cpu::segment_loops().changes64(ids, count, places);
}

// Writes the offsets of the segments after ids[first], up to ids[last]. False if the ids between do not rise.
template <class Id>
bool mark_starts(std::span<const Id> ids, size_t first, size_t last, std::uint32_t* offsets) {
  constexpr size_t kAtOnce = 2048;
  std::array<Id, kAtOnce + 16> places;
  Id previous = ids[first];
  for (; first < last; first += kAtOnce) {
    for (const Id place :
         std::span(places).first(find_changes(&ids[first], std::min(kAtOnce, last - first), places.data()))) {
      const size_t row = first + static_cast<size_t>(place);
      if (ids[row] < previous || ids[row] > ids[last]) return false;
      while (previous < ids[row]) offsets[++previous] = static_cast<std::uint32_t>(row);
    }
  }
  return true;
}

// False unless the ids are sorted and in range.
template <class Id>
bool group_sorted(std::span<const Id> ids, const Array<std::uint32_t>& offsets) {
  constexpr size_t kIdsPerTask = size_t{1} << 16U;
  if (ids.empty() || ids.front() < 0 || static_cast<size_t>(ids.back()) >= offsets.size() - 1) return false;
  // With the tasks' ends in order, no two of them write one offset.
  const size_t last = ids.size() - 1;
  for (size_t first = 0; first < last; first += kIdsPerTask) {
    if (ids[first] > ids[std::min(first + kIdsPerTask, last)]) return false;
  }
  std::atomic<bool> sorted = true;
  parallel_blocks(last, kIdsPerTask, [&](size_t begin, size_t end) {
    if (!mark_starts(ids, begin, end, offsets.data())) sorted = false;
  });
  std::fill(offsets.begin(), offsets.begin() + ids.front() + 1, 0);
  std::fill(offsets.begin() + ids.back() + 1, offsets.end(), ids.size());
  return sorted;
}

template <class Id>
std::shared_ptr<const Segments::Grouping> group(std::span<const Id> ids, size_t count) {
  expect_within_limits(ids.size(), count);
  const auto cursors = Array<std::uint32_t>::allocate(count + 2);
  Segments::Grouping grouping{cursors.slice(0, count + 1), {}, ids.size()};
  if (!group_sorted(ids, grouping.offsets)) {
    // A counting sort, which keeps the rows' order. Counted two places up and filled one place up, the
    // cursors end as the offsets.
    std::ranges::fill(cursors, 0);
    for (size_t row = 0; row < ids.size(); ++row) {
      const auto id = static_cast<size_t>(std::int64_t{ids[row]});
      expect(id < count, "row {} has the id {}, but there are {} segments", row, ids[row], count);
      ++cursors[id + 2];
    }
    std::partial_sum(cursors.begin(), cursors.end(), cursors.begin());
    grouping.order = Array<std::uint32_t>::allocate(ids.size());
    for (std::uint32_t row = 0; row < ids.size(); ++row)
      grouping.order[cursors[static_cast<size_t>(ids[row]) + 1]++] = row;
  }
  return std::make_shared<Segments::Grouping>(std::move(grouping));
}

kernel::Segments arguments_of(const Segments& segments) {
  const Segments::Grouping& grouping = segments.grouping();
  return {grouping.offsets.data(), segments.count(), segments.rows(),
          grouping.order.empty() ? nullptr : grouping.order.data()};
}

template <class Void>
kernel::ElementView<Void> checked(const char* name, RowsOf<Void> matrix, size_t rows, size_t width) {
  expect(matrix.rows == rows && matrix.width == width, "{} is {} by {}, and should be {} by {}", name,
         matrix.rows, matrix.width, rows, width);
  expect(matrix.data != nullptr || rows * width == 0, "{} is null", name);
  static_assert(static_cast<int>(DataType::kFloat16) == static_cast<int>(kernel::Element::kFloat16));
  return {matrix.data, rows, width, width, static_cast<kernel::Element>(matrix.type)};
}

void expect_apart(const kernel::ConstElements& input, const kernel::Elements& output) {
  const auto begin = [](const auto& view) { return reinterpret_cast<std::uintptr_t>(view.data); };
  const auto end = [&](const auto& view) {
    return begin(view) + view.rows * view.width * kernel::size_of(view.element);
  };
  expect(std::max(begin(input), begin(output)) >= std::min(end(input), end(output)),
         "the output overlaps an input");
}

// A GPU is opened and tested once. It is never closed, since CUDA may have shut down before a static's end.
std::shared_ptr<Kernels> tested_gpu(int ordinal) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, std::shared_ptr<Kernels>>;
  const std::scoped_lock lock(mutex);
  if (!opened.contains(ordinal))
    opened[ordinal] = devices::open_devices(fmt::format("cuda:{}", ordinal)).group.kernels(0);
  return opened.at(ordinal);
}

template <class Args>
void run_on(Kernels& gpu, const Args& args, std::initializer_list<kernel::ConstElements> matrices) {
  const KeptCudaDevice callers;
  for (const kernel::ConstElements& matrix : matrices) {
    expect(matrix.rows * matrix.width == 0 || is_in_memory_of(gpu.device(), matrix.data),
           "the segments are on a GPU, and a matrix is not in its memory");
  }
  wait_for_all_streams(gpu.device());
  gpu.run(args);
  gpu.device().finish();
}

void reduce(Reduction reduction, InputRows values, const Segments& segments, OutputRows result) {
  const kernel::SegmentReduce args{reduction, arguments_of(segments),
                                   checked("values", values, segments.rows(), values.width),
                                   checked("result", result, segments.count(), values.width)};
  expect_apart(args.x, args.y);
  if (const std::shared_ptr<Kernels>& gpu = segments.grouping().gpu)
    return run_on(*gpu, args, {args.x, reading(args.y)});
  cpu::segment_reduce(args);
}

// `args` has the reduction, and x and y if it needs them.
void spread(kernel::SegmentReduceBackward args, InputRows result_gradient, const Segments& segments,
            OutputRows values_gradient) {
  args.segments = arguments_of(segments);
  args.dy = checked("result_gradient", result_gradient, segments.count(), result_gradient.width);
  args.dx = checked("values_gradient", values_gradient, segments.rows(), result_gradient.width);
  for (const kernel::ConstElements& input : {args.x, args.y, args.dy}) {
    expect(input.width == 0 || input.element == args.dx.element,
           "the matrices of a gradient must have one type");
    expect_apart(input, args.dx);
  }
  if (const std::shared_ptr<Kernels>& gpu = segments.grouping().gpu)
    return run_on(*gpu, args, {args.x, args.y, args.dy, reading(args.dx)});
  cpu::segment_reduce_backward(args);
}

}  // namespace

inline namespace v1 {

Segments Segments::from_ids(std::span<const std::int32_t> ids, size_t count) {
  return Segments(group(ids, count));
}
Segments Segments::from_ids(std::span<const std::int64_t> ids, size_t count) {
  return Segments(group(ids, count));
}

Segments Segments::from_offsets(std::span<const std::int64_t> offsets) {
  expect(!offsets.empty() && offsets.front() == 0, "the offsets must start with 0");
  const auto falls = std::ranges::is_sorted_until(offsets);
  expect(falls == offsets.end(), "offset {} is less than the one before it", falls - offsets.begin());
  expect_within_limits(static_cast<size_t>(offsets.back()), offsets.size() - 1);
  Grouping grouping{Array<std::uint32_t>::allocate(offsets.size()), {}, static_cast<size_t>(offsets.back())};
  std::ranges::copy(offsets, grouping.offsets.begin());
  return Segments(std::make_shared<Grouping>(std::move(grouping)));
}

Segments Segments::on_gpu(int ordinal) const {
  expect(ordinal >= 0, "there is no GPU {}", ordinal);
  expect(!grouping_->gpu, "the segments are on a GPU already");
  const KeptCudaDevice callers;
  Grouping grouping{.rows = rows(), .gpu = tested_gpu(ordinal)};
  grouping.offsets = grouping.gpu->device().upload(grouping_->offsets);
  grouping.order = grouping.gpu->device().upload(grouping_->order);
  return Segments({new Grouping(std::move(grouping)), [](const Grouping* unused) {
                     const KeptCudaDevice while_it_is_freed;
                     delete unused;
                   }});
}

size_t Segments::count() const { return grouping_->offsets.size() - 1; }
size_t Segments::rows() const { return grouping_->rows; }

void segment_sum(InputRows values, const Segments& segments, OutputRows result) {
  reduce(Reduction::kSum, values, segments, result);
}
void segment_mean(InputRows values, const Segments& segments, OutputRows result) {
  reduce(Reduction::kMean, values, segments, result);
}
void segment_max(InputRows values, const Segments& segments, OutputRows result) {
  reduce(Reduction::kMax, values, segments, result);
}

void segment_sum_gradient(InputRows result_gradient, const Segments& segments, OutputRows values_gradient) {
  spread({Reduction::kSum}, result_gradient, segments, values_gradient);
}

void segment_mean_gradient(InputRows result_gradient, const Segments& segments, OutputRows values_gradient) {
  spread({Reduction::kMean}, result_gradient, segments, values_gradient);
}

void segment_max_gradient(InputRows values, InputRows result, InputRows result_gradient,
                          const Segments& segments, OutputRows values_gradient) {
  spread({.reduction = Reduction::kMax,
          .x = checked("values", values, segments.rows(), result_gradient.width),
          .y = checked("result", result, segments.count(), result_gradient.width)},
         result_gradient, segments, values_gradient);
}

}  // namespace v1
}  // namespace lockstep
