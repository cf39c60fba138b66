#include "store/tables/id_groups.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

namespace lockstep::tables {
namespace {

// Numbers ids in order of first occurrence. The hash table holds only numbers, so that it stays in the cache.
// Returns the distinct ids.
Array<std::uint64_t> number_ids(std::span<const std::uint64_t> ids, std::uint32_t* numbers) {
  constexpr std::uint32_t kFree = std::numeric_limits<std::uint32_t>::max();
  constexpr std::uint64_t kOddGolden = 0x9e3779b97f4a7c15ULL;
  constexpr std::size_t kLookAhead = 16;
  const auto table = Array<std::uint32_t>::filled(std::bit_ceil(ids.size() + ids.size() / 2 + 2), kFree);
  const int shift = std::countl_zero(table.size()) + 1;
  const auto home = [&](std::uint64_t id) { return ((id ^ (id >> 32U)) * kOddGolden) >> shift; };
  const std::size_t mask = table.size() - 1;
  const auto distinct = Array<std::uint64_t>::allocate(ids.size());
  std::uint32_t* const known = table.data();
  std::uint64_t* const by_number = distinct.data();
  std::uint32_t count = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    __builtin_prefetch(&known[home(ids[std::min(i + kLookAhead, ids.size() - 1)])]);
    // A free place leads to the next number, where the id already waits. So no branch asks whether it is new.
    const std::uint64_t id = by_number[count] = ids[i];
    std::size_t at = home(id);
    while (by_number[std::min(known[at], count)] != id) at = (at + 1) & mask;
    const std::uint32_t number = numbers[i] = known[at] = std::min(known[at], count);
    count += static_cast<std::uint32_t>(number == count);
  }
  return distinct.slice(0, count);
}

// Sorts the distinct ids by owner, stably, and renumbers the positions to match.
void sort_by_owner(IdGroups& groups, const Placement& placement) {
  const Array<std::uint64_t> seen = groups.distinct;
  groups.owner_starts.assign(placement.owners() + 1, 0);
  if (placement.owners() == 1) {
    groups.owner_starts[1] = seen.size();
    return;
  }
  const auto places = Array<std::uint32_t>::allocate(seen.size());
  std::ranges::transform(seen, places.begin(), [&](std::uint64_t id) {
    return static_cast<std::uint32_t>(placement.owner_of(id));
  });
  for (const std::uint32_t owner : places) ++groups.owner_starts[owner + 1];
  std::partial_sum(groups.owner_starts.begin(), groups.owner_starts.end(), groups.owner_starts.begin());
  std::vector<std::size_t> next = groups.owner_starts;
  groups.distinct = Array<std::uint64_t>::allocate(seen.size());
  for (std::size_t i = 0; i < seen.size(); ++i) {
    places[i] = static_cast<std::uint32_t>(next[places[i]]++);
    groups.distinct[places[i]] = seen[i];
  }
  for (std::uint32_t& number : groups.index) number = places[number];
}

// A counting sort of the positions by their id's number, which keeps them in order within an id.
void list_positions(IdGroups& groups, std::span<const LaneRun> runs) {
  const std::span<const std::uint32_t> index = groups.index.span();
  // Counted two places up and filled one place up, the cursors end as the offsets.
  const auto cursors = Array<std::uint32_t>::filled(groups.distinct.size() + 2, 0);
  for (const std::uint32_t number : index) ++cursors[number + 2];
  std::partial_sum(cursors.begin(), cursors.end(), cursors.begin());
  const auto order = Array<std::uint32_t>::allocate(index.size());
  const auto lanes = Array<std::uint16_t>::allocate(index.size());
  std::uint32_t position = 0;
  for (const LaneRun run : runs) {
    for (; position < run.end; ++position) {
      const std::uint32_t place = cursors[index[position] + 1]++;
      order[place] = position;
      lanes[place] = run.lane;
    }
  }
  groups.offsets = cursors.slice(0, groups.distinct.size() + 1);
  groups.order = order;
  groups.lanes = lanes;
}

void expect_countable(std::size_t ids) {
  if (ids > std::numeric_limits<std::int32_t>::max()) {
    throw failure("one worker's part of a batch has more than 2^31 ids",
                  "use a smaller batch, or more workers");
  }
}

// Each slot's place in a list of them by owner.
Array<std::uint16_t> slot_ranks(const Placement& placement) {
  std::vector<std::uint16_t> next(placement.owners() + 1);
  for (std::size_t slot = 0; slot < kSlots; ++slot) ++next[placement.owner_of_slot(slot) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  auto ranks = Array<std::uint16_t>::allocate(kSlots);
  for (std::size_t slot = 0; slot < kSlots; ++slot) ranks[slot] = next[placement.owner_of_slot(slot)]++;
  return ranks;
}

IdGroups sorted_on_device(std::span<const std::uint64_t> ids, std::span<const LaneRun> runs,
                          const Placement& placement, Kernels& kernels) {
  Device& device = kernels.device();
  const ResidentIds sorted = sort_ids(device.upload(Array<std::uint64_t>::copy_of(ids)),
                                      device.upload(Array<LaneRun>::copy_of(runs)), kernels,
                                      device.upload(slot_ranks(placement)).data());
  IdGroups groups{static_cast<const IdPositions&>(sorted), sorted.download(device)};
  groups.offsets = groups.offsets.slice(0, groups.distinct.size() + 1);
  for (std::size_t owner = 0; owner <= placement.owners(); ++owner) {
    const std::uint64_t* const first = std::ranges::partition_point(
        groups.distinct, [&](std::uint64_t id) { return placement.owner_of(id) < owner; });
    groups.owner_starts.push_back(static_cast<std::size_t>(first - groups.distinct.begin()));
  }
  return groups;
}

}  // namespace

ResidentIds sort_ids(const Array<std::uint64_t>& ids, const Array<LaneRun>& runs, Kernels& kernels,
                     const std::uint16_t* slot_ranks) {
  expect_countable(ids.size());
  Device& device = kernels.device();
  if (ids.empty()) return {{.offsets = device.zeros<std::uint32_t>(1)}, device.zeros<std::uint64_t>(1)};
  ResidentIds sorted{
      {device.allocate<std::uint32_t>(ids.size()), device.allocate<std::uint32_t>(ids.size() + 1),
       device.allocate<std::uint32_t>(ids.size()), device.allocate<std::uint16_t>(ids.size())},
      device.allocate<std::uint64_t>(1 + ids.size())};
  kernels.sort_ids({ids.data(), ids.size(), slot_ranks, runs.data(), runs.size(), sorted.counted.data(),
                    sorted.counted.data() + 1, sorted.offsets.data(), sorted.index.data(),
                    sorted.order.data(), sorted.lanes.data()});
  return sorted;
}

// The count and the ids lie together, so that the host waits once.
Array<std::uint64_t> ResidentIds::download(Device& device) const {
  const Array<std::uint64_t> found = device.download(counted);
  return found.slice(1, found[0]);
}

IdGroups distinct_ids(std::span<const std::uint64_t> ids, const Placement& placement) {
  expect_countable(ids.size());
  IdGroups groups;
  groups.index = Array<std::uint32_t>::allocate(ids.size());
  groups.distinct = number_ids(ids, groups.index.data());
  sort_by_owner(groups, placement);
  return groups;
}

IdGroups group_ids(std::span<const std::uint64_t> ids, std::span<const LaneRun> runs,
                   const Placement& placement, Kernels& kernels) {
  require(!runs.empty() && runs.back().end == ids.size(), "the lanes cover the ids");
  if (ids.size() >= kernels.sorts_ids_from()) return sorted_on_device(ids, runs, placement, kernels);
  Device& device = kernels.device();
  IdGroups groups = distinct_ids(ids, placement);
  list_positions(groups, runs);
  groups.index = device.upload(groups.index);
  groups.offsets = device.upload(groups.offsets);
  groups.order = device.upload(groups.order);
  groups.lanes = device.upload(groups.lanes);
  return groups;
}

Array<std::uint32_t> IdGroups::sum_counts(Device& device, std::span<const std::uint32_t> counts) const {
  const Array<std::uint32_t> host_index = device.download(index);
  auto sums = Array<std::uint32_t>::filled(distinct.size(), 0);
  for (std::size_t i = 0; i < host_index.size(); ++i) {
    std::uint32_t& sum = sums[host_index[i]];
    sum += std::min(counts.empty() ? 1 : counts[i], UINT32_MAX - sum);
  }
  return sums;
}

Array<float> IdPositions::sum_rows(Kernels& kernels, const float* rows, std::size_t width) const {
  const std::size_t count = offsets.size() - 1;
  Array<float> sums = kernels.device().allocate<float>(count * width);
  kernels.run(
      kernel::SegmentReduce{kernel::Reduction::kSum,
                            {offsets.data(), count, order.size(), order.data(), nullptr, lanes.data()},
                            {rows, order.size(), width, width},
                            {sums.data(), count, width, width}});
  return sums;
}

}  // namespace lockstep::tables
