#include <algorithm>
#include <tuple>
#include <vector>

#include "base/scatter.h"
#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

struct IdList {
  std::vector<std::uint64_t> ids;
  std::vector<std::uint16_t> slot_ranks;
  std::vector<kernel::LaneRun> runs;
};

struct SortedIds {
  std::vector<std::uint64_t> segment_ids;
  std::vector<std::uint32_t> offsets;
  std::vector<std::uint32_t> index;
  std::vector<std::uint32_t> order;
  std::vector<std::uint16_t> lanes;
};

// The ids are drawn from `kinds` values, the extremes first. The first lane and the third are empty.
IdList id_list(std::size_t count, std::uint64_t kinds) {
  IdList list{.runs = {{0, 0}, {count / 3, 2}, {count / 3, 3}, {count - count / 5, 4}, {count, 1023}}};
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t kind = random_bits(count, i) % kinds;
    list.ids.push_back(kind == 1 ? UINT64_MAX : kind << 63U | kind >> 1U);
  }
  constexpr std::size_t kSlots = std::size_t{1} << kernel::kSlotBits;
  for (std::size_t slot = 0; slot < kSlots; ++slot)
    list.slot_ranks.push_back(static_cast<std::uint16_t>((slot * 389 + count) % kSlots));
  return list;
}

SortedIds sorted_plainly(const IdList& list) {
  SortedIds sorted{.index = std::vector<std::uint32_t>(list.ids.size())};
  std::vector<std::tuple<std::uint16_t, std::uint64_t, std::uint32_t>> keyed;
  keyed.reserve(list.ids.size());
  for (const std::uint64_t id : list.ids)
    keyed.emplace_back(list.slot_ranks[scatter(id) >> (64 - kernel::kSlotBits)], scatter(id), keyed.size());
  std::ranges::sort(keyed);
  for (const auto& [rank, scattered, position] : keyed) {
    if (sorted.order.empty() || list.ids[position] != sorted.segment_ids.back()) {
      sorted.segment_ids.push_back(list.ids[position]);
      sorted.offsets.push_back(static_cast<std::uint32_t>(sorted.order.size()));
    }
    sorted.index[position] = static_cast<std::uint32_t>(sorted.segment_ids.size() - 1);
    sorted.order.push_back(position);
    sorted.lanes.push_back(
        std::ranges::upper_bound(list.runs, std::size_t{position}, {}, &kernel::LaneRun::end)->lane);
  }
  sorted.offsets.push_back(static_cast<std::uint32_t>(list.ids.size()));
  return sorted;
}

SortedIds sorted_by(Kernels& kernels, const IdList& list) {
  Device& device = kernels.device();
  Trial trial(kernels, kOnce, Layout::kPacked);
  const std::size_t count = list.ids.size();
  const auto segment_count = device.allocate<std::uint64_t>(1);
  const auto segment_ids = device.allocate<std::uint64_t>(count);
  const auto offsets = device.allocate<std::uint32_t>(count + 1);
  const auto index = device.allocate<std::uint32_t>(count);
  const auto order = device.allocate<std::uint32_t>(count);
  const auto lanes = device.allocate<std::uint16_t>(count);
  kernels.sort_ids({trial.upload(list.ids), count, trial.upload(list.slot_ranks), trial.upload(list.runs),
                    list.runs.size(), segment_count.data(), segment_ids.data(), offsets.data(), index.data(),
                    order.data(), lanes.data()});
  const auto first = [&]<class T>(std::size_t size, const Array<T>& array) {
    const Array<T> host = device.download(array.slice(0, size));
    return std::vector<T>(host.begin(), host.end());
  };
  const std::size_t found = first(1, segment_count)[0];
  EXPECT_EQ(first(count + 1 - found, offsets.slice(found, count + 1 - found)),
            std::vector<std::uint32_t>(count + 1 - found, count));
  return {first(found, segment_ids), first(found + 1, offsets), first(count, index), first(count, order),
          first(count, lanes)};
}

void expect_plain_sort(Kernels& kernels, std::size_t count, std::uint64_t kinds) {
  SCOPED_TRACE(std::to_string(count) + " ids of " + std::to_string(kinds) + " kinds");
  const IdList list = id_list(count, kinds);
  const SortedIds actual = sorted_by(kernels, list);
  const SortedIds expected = sorted_plainly(list);
  EXPECT_EQ(actual.segment_ids, expected.segment_ids);
  EXPECT_EQ(actual.offsets, expected.offsets);
  EXPECT_EQ(actual.index, expected.index);
  EXPECT_EQ(actual.order, expected.order);
  EXPECT_EQ(actual.lanes, expected.lanes);
}

TEST_P(KernelTest, SortIds) {
  if (kernels()->sorts_ids_from() == SIZE_MAX) GTEST_SKIP() << "a CPU groups ids with a hash table";
  // Around the lengths that lists are padded to.
  for (const std::size_t count : {1, 2, 5, 1023, 1024, 1025, 4096, 4097, 18000}) {
    for (const std::uint64_t kinds : {1, 3, 700, 1 << 30}) expect_plain_sort(*kernels(), count, kinds);
  }
  expect_plain_sort(*kernels(), 270000, 100000);
}

}  // namespace
}  // namespace lockstep::testing
