#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

using kernel::Element;
using kernel::reading;
using kernel::Reduction;
using kernel::writing;
using std::size_t;
using Indices = std::vector<std::uint32_t>;

constexpr size_t kTableRows = 61;
constexpr std::array kPlainReductions{Reduction::kSum, Reduction::kMean, Reduction::kMax};

Indices offsets_of(const std::vector<size_t>& lengths) {
  Indices offsets{3};  // The first segment need not start at 0.
  for (const size_t length : lengths) offsets.push_back(offsets.back() + length);
  return offsets;
}

Indices table_rows(size_t count) {
  Indices order(count);
  for (size_t entry = 0; entry < count; ++entry) order[entry] = random_bits(200, entry) % kTableRows;
  return order;
}

Scenario lane_sum(const std::vector<size_t>& lengths, size_t first_lane, size_t lane_count, size_t width,
                  const Values& values) {
  const Indices offsets = offsets_of(lengths);
  std::vector<std::uint16_t> lanes(offsets.back());
  for (size_t entry = 0; entry < lanes.size(); ++entry)
    lanes[entry] = first_lane + random_bits(201, entry) % lane_count;
  for (size_t s = 0; s < lengths.size(); ++s)
    std::sort(lanes.begin() + offsets[s], lanes.begin() + offsets[s + 1]);
  return [=, count = lengths.size()](Trial& trial) {
    trial.kernels().run(
        kernel::SegmentReduce{Reduction::kSum,
                              {trial.upload(offsets), count, lanes.size(),
                               trial.upload(table_rows(lanes.size())), nullptr, trial.upload(lanes)},
                              reading(trial.table(kTableRows, width, values)),
                              writing(trial.table(count, width, nullptr))});
  };
}

TEST_P(KernelTest, SegmentSumOverAnyLanes) {
  const std::vector<size_t> lengths{1, 2, 3, 1, 8, 9, 17, 63, 64, 65, 1, 300, 2};
  const std::vector<std::pair<size_t, size_t>> lanes{
      {0, 1}, {5, 1}, {0, 8}, {3, 70}, {2046, 4}, {4090, 6}, {0, kernel::kMaxLanes}};
  for (const Values& values : awkward_values()) {
    for (const auto& [first, count] : lanes) {
      for (const size_t width : {1, 3, 16, 37}) check(kOnce, lane_sum(lengths, first, count, width, values));
    }
  }
  check(kOnce, lane_sum({}, 0, 1, 3, scattered));
  check(kOnce, lane_sum({5, 70}, 0, 16, 4099, scattered));
  check(kOnce, lane_sum({1, 2, 9, 200}, 1, 40, 5, [](std::uint64_t) { return -0.0F; }));
}

TEST_P(KernelTest, SegmentSumOfHotIdsAmongMany) {
  std::vector<size_t> lengths(3000, 1);
  for (size_t segment = 0; segment < lengths.size(); segment += 7) lengths[segment] = 2 + segment % 90;
  lengths[1] = lengths.back() = 20000;
  check(kOnce, lane_sum(lengths, 0, 1024, 9, scattered));
}

// Sixteen-bit elements lie two to a float. They are finite, or the comparison would pass over them.
kernel::Elements matrix_of(Trial& trial, Element element, size_t rows, size_t width, const Values& values) {
  if (element == Element::kFloat32) return writing(trial.table(rows, width, values));
  const Matrix pairs = trial.table(1, ceil_div(rows * width, 2), [element](std::uint64_t random) {
    std::array<std::uint16_t, 2> pair{};
    const kernel::Elements view{pair.data(), 1, 2, 2, element};
    view.set(0, 0, scattered(random) / 64);
    view.set(0, 1, scattered(random_bits(1, random)) / 64);
    return std::bit_cast<float>(pair);
  });
  return {pairs.data, rows, width, width, element};
}

struct Case {
  Reduction reduction = Reduction::kSum;
  Element element = Element::kFloat32;
  size_t width = 1;
  bool reversed = false;
  Values values = scattered;
  size_t longest = 0;
};

// Forward and backward, over segments that are empty, short, about one run long, and of several runs.
Scenario both_ways(const Case& each) {
  const size_t run = kernel::SegmentReduce{each.reduction, {}, {.width = each.width}}.run_length();
  const Indices offsets = offsets_of({0, 1, 0, 0, 2, 15, 33, run + 1, run, 2 * run + 5, each.longest, 7, 0});
  Indices order(offsets.back());
  for (size_t entry = 0; entry < order.size(); ++entry) order[entry] = order.size() - 1 - entry;
  return [=](Trial& trial) {
    const kernel::Segments segments{trial.upload(offsets), offsets.size() - 1, order.size(),
                                    each.reversed ? trial.upload(order) : nullptr};
    const auto matrix = [&](size_t rows, const Values& values) {
      return matrix_of(trial, each.element, rows, each.width, values);
    };
    const kernel::ConstElements x = reading(matrix(order.size(), each.values));
    const kernel::Elements y = matrix(segments.count + 2, nullptr);
    trial.kernels().run(kernel::SegmentReduce{each.reduction, segments, x, y});
    trial.kernels().run(kernel::SegmentReduceBackward{each.reduction, segments, x, reading(y),
                                                      reading(matrix(segments.count, scattered)),
                                                      matrix(order.size(), nullptr)});
  };
}

TEST_P(KernelTest, SegmentsOfEveryTypeAndWidth) {
  size_t turn = 0;
  for (const Reduction reduction : kPlainReductions) {
    for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16}) {
      const size_t narrow = 2 << ((static_cast<size_t>(reduction) + static_cast<size_t>(element)) % 3);
      for (const size_t width : {size_t{1}, narrow, size_t{83}}) {
        SCOPED_TRACE(++turn);
        check(kOnce, both_ways({reduction, element, width, turn % 2 == 0}));
      }
    }
  }
}

// A GPU takes such rows 16 bytes at a time, and joins eight runs at once.
TEST_P(KernelTest, SegmentSumsOfAlignedRows) {
  for (const Element element : {Element::kFloat32, Element::kFloat16, Element::kBFloat16})
    check(kOnce,
          both_ways(
              {.element = element, .width = 40, .reversed = element == Element::kFloat16, .longest = 2400}));
  check(kOnce, both_ways({.width = 12, .values = awkward_values()[1]}));
}

TEST_P(KernelTest, SegmentsOfAwkwardValues) {
  for (const Values& values : {awkward_values()[1], sprinkled({kNan, kInfinity, -kInfinity, 3e38F}, 300)}) {
    for (const Reduction reduction : kPlainReductions)
      check(kOnce, both_ways({.reduction = reduction, .width = 5, .values = values}));
    check(kOnce, both_ways({.reduction = Reduction::kMax, .width = 8, .values = values}));
  }
}

TEST_P(KernelTest, AGiantSegmentIsSharedBetweenThreads) {
  check(kOnce, both_ways({.width = 3, .longest = 80'000}));
}

// Every 16-bit value, by itself and with half of its last place added, from fp32 and to it.
TEST_P(KernelTest, SegmentResultsRoundToTheNearestEven) {
  constexpr size_t kCount = 1 << 16;
  for (const Element element : {Element::kFloat16, Element::kBFloat16}) {
    const auto widened = element == Element::kFloat16 ? kernel::from_float16 : kernel::from_bfloat16;
    std::vector<float> values(2 * kCount);
    for (size_t bits = 0; bits < kCount; ++bits) {
      values[bits] = widened(bits);
      const float next = widened(bits + 1);
      values[kCount + bits] =
          std::isinf(next) ? values[bits] * 1.003F : values[bits] + (next - values[bits]) / 2;
    }
    check(kOnce, [&](Trial& trial) {
      const kernel::Segments one{trial.upload(Indices{0, 1}), 1, 1};
      const kernel::Elements narrow{trial.scratch(2 * values.size()), 1, values.size(), values.size(),
                                    element};
      trial.kernels().run(kernel::SegmentReduce{
          Reduction::kMax, one, {trial.upload(values), 1, values.size(), values.size()}, narrow});
      trial.kernels().run(kernel::SegmentReduce{Reduction::kMax, one, reading(narrow),
                                                writing(trial.table(1, values.size(), nullptr))});
    });
  }
}

// Bags of 0 to 5 entries, and one of two runs, for the largest batch. A launch starts within them.
TEST_P(KernelTest, WeightedBagsAndBackward) {
  constexpr size_t kLongBag = 260;
  std::vector<size_t> lengths(kBatches.back().samples);
  for (size_t bag = 0; bag < lengths.size(); ++bag) lengths[bag] = bag == 9 ? kLongBag : (bag * 5 + 2) % 6;
  const Indices offsets = offsets_of(lengths);
  const size_t entries = offsets.back();
  for (const Reduction reduction :
       {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kSumAndPairs}) {
    const bool pairs = reduction == Reduction::kSumAndPairs;
    for (const size_t dim : {1, 16, 35}) {
      check([&](Trial& trial) {
        const kernel::Segments bags{trial.upload(offsets) + trial.first_row(), trial.samples(), entries,
                                    trial.upload(table_rows(entries)), trial.parameter(entries)};
        const kernel::ConstElements table = reading(trial.table(kTableRows, dim));
        const Matrix y = trial.output(pairs ? 2 * dim : dim);
        trial.kernels().run(kernel::SegmentReduce{reduction, bags, table, writing(y)});
        trial.kernels().run(kernel::SegmentReduceBackward{reduction, bags, table, reading(y),
                                                          reading(trial.input(y.width)),
                                                          writing(trial.table(entries, dim, nullptr)), true});
      });
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
