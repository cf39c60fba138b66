#pragma once

#include <vector>

#include "ops/graph/shape.h"
#include "ops/kernels/kernels.h"

namespace lockstep::ir {

// Copies a block of any number of dimensions from each row of one matrix to each row of another, in as few
// launches as it can.
class StridedCopy {
 public:
  // Along each dimension, the block's elements lie so many floats apart in x and in y.
  StridedCopy(const Shape& block, const Shape& x_steps, const Shape& y_steps);

  // Whether the block is one run of floats on both sides.
  bool is_plain() const;
  void run(Kernels& kernels, ConstMatrix x, Matrix y) const;
  void run(Kernels& kernels, const float* x, float* y) const {
    run(kernels, ConstMatrix{x, 1}, Matrix{y, 1});
  }

 private:
  using Dimension = kernel::Rearrange::Dimension;

  void run(Kernels& kernels, const float* x, float* y, Dimension outer, size_t next) const;

  std::vector<Dimension> dimensions_;  // The outermost comes first. Those that adjoin are merged.
};

}  // namespace lockstep::ir
