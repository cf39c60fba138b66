#pragma once

#include <span>
#include <vector>

#include "base/parameter_slice.h"
#include "job/lanes.h"
#include "ops/mesh/carrier.h"
#include "store/tables/placement.h"

namespace lockstep {

// One member's part in moving a step's dense weights and gradients between all members at once. The pieces
// are those that pulls and pushes would carry. Each call waits until the others have made theirs.
class DenseRoutes {
 public:
  // One subtree's gradient of this member's strips.
  struct Term {
    LaneSpan lanes;
    std::vector<DensePiece> strips;
  };

  DenseRoutes(const tables::Placement& placement, std::uint32_t rank, Device& device, Carrier& carrier)
      : placement_(placement), rank_(rank), device_(device), carrier_(carrier) {}

  // `shares` has every member's lanes. Takes its own runs, and gives all the weights if it has lanes.
  Array<float> gather_weights(std::span<const LaneSpan> shares, std::span<const Array<float>> runs,
                              std::size_t dense_size) const;
  // Takes the whole gradient of each of its own subtrees.
  std::vector<Term> scatter_gradients(std::span<const LaneSpan> shares,
                                      std::span<const Array<float>> sums) const;

 private:
  const tables::Placement& placement_;
  std::uint32_t rank_;
  Device& device_;
  Carrier& carrier_;
};

}  // namespace lockstep
