#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/kernels/index_kernels.h"
#include "ops/kernels/kernels.h"
#include "store/tables/placement.h"

namespace lockstep::tables {

using kernel::LaneRun;

// Where each distinct id of a list occurs. It is on the device.
struct IdPositions {
  Array<std::uint32_t> index;    // For each position, its id's place among the distinct ones.
  Array<std::uint32_t> offsets;  // The rest are the arrays of a kernel::Segments.
  Array<std::uint32_t> order;
  Array<std::uint16_t> lanes;

  // Takes a row for each position, and gives each distinct id the sum of its rows in the lane tree.
  Array<float> sum_rows(Kernels& kernels, const float* rows, std::size_t width) const;
};

// A list of ids that a GPU has grouped, and that it alone knows. There is a place for a distinct id for each
// position, and the places after the last are empty.
struct ResidentIds : IdPositions {
  Array<std::uint64_t> counted;  // How many are distinct, and then those, by scatter(id).

  kernel::DistinctIds view() const { return {counted.data() + 1, counted.size() - 1, counted.data()}; }
  Array<std::uint64_t> download(Device& device) const;
};

// A list of ids, grouped: which are distinct, and where each occurs.
struct IdGroups : IdPositions {
  Array<std::uint64_t> distinct;          // By owner, and then in an order that decides nothing. On the host.
  std::vector<std::size_t> owner_starts;  // Into `distinct`, with its size last.

  std::size_t count_of(std::size_t owner) const { return owner_starts[owner + 1] - owner_starts[owner]; }
  Array<std::uint64_t> ids_of(std::size_t owner) const {
    return distinct.slice(owner_starts[owner], count_of(owner));
  }

  // Takes a count for each position, or none for ones, and gives each distinct id their sum.
  Array<std::uint32_t> sum_counts(Device& device, std::span<const std::uint32_t> counts = {}) const;
};

// Fills in only `distinct`, `owner_starts` and `index`, all on the host.
IdGroups distinct_ids(std::span<const std::uint64_t> ids, const Placement& placement);
// The runs cover `ids`, in rising order of lane.
IdGroups group_ids(std::span<const std::uint64_t> ids, std::span<const LaneRun> runs,
                   const Placement& placement, Kernels& kernels);
// The same for ids and runs that are on a GPU, with no wait. With `slot_ranks`, see kernel::SortIds.
ResidentIds sort_ids(const Array<std::uint64_t>& ids, const Array<LaneRun>& runs, Kernels& kernels,
                     const std::uint16_t* slot_ranks = nullptr);

}  // namespace lockstep::tables
