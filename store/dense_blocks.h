#pragma once

#include <map>
#include <vector>

#include "base/parameter_slice.h"
#include "ops/kernels/kernels.h"
#include "store/tables/placement.h"

namespace lockstep {

// Some ranges of the dense vector, on a device. Each lies in planes of its own size: the weights, then each
// of the optimizer's states. A copy of this object shares their memory.
class DenseBlocks {
 public:
  DenseBlocks(Device& device, std::size_t planes) : device_(&device), planes_(planes) {}

  std::size_t planes() const { return planes_; }

  // The piece is on the device, has every plane, and overlaps nothing here.
  void add(DensePiece piece);
  // Drops all else, and leaves each of these ranges in one piece.
  void keep_only(const std::vector<tables::DenseRange>& ranges);

  // One plane of a range that lies within one piece; not a copy.
  Array<float> view(tables::DenseRange range, std::size_t plane = 0) const;
  // The first `planes` planes of any range that is here.
  DensePiece copy(tables::DenseRange range, std::size_t planes) const;
  DenseBlocks copy_all(std::size_t planes) const;

  // The gradient lies within one piece.
  void update(Kernels& kernels, const DensePiece& gradient, const kernel::UpdateStep& step) const;

 private:
  struct Piece {
    tables::DenseRange range;
    Array<float> values;
    Array<float*> blocks;  // Where each begins, if the piece may be updated.
  };

  const Piece& piece_at(std::size_t element) const;
  void put(DensePiece piece, bool updatable);

  Device* device_;
  std::size_t planes_;
  std::map<std::size_t, Piece> pieces_;  // By end.
};

}  // namespace lockstep
