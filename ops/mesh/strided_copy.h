#pragma once

#include <cstddef>
#include <vector>

#include "ops/kernels/kernels.h"

namespace lockstep::sharding {

// A copy between two layouts of any number of dimensions, in as few launches as it can be.
class StridedCopy {
 public:
  using Dimension = kernel::Rearrange::Dimension;

  // The outermost comes first.
  explicit StridedCopy(const std::vector<Dimension>& dimensions);

  // Whether both sides are one run of floats.
  bool is_plain() const { return is_plain_; }
  void run(Kernels& kernels, const float* x, float* y) const { run(kernels, x, y, 0); }

 private:
  void run(Kernels& kernels, const float* x, float* y, std::size_t depth) const;

  std::vector<Dimension> outer_;  // Those that the kernel has no room for.
  kernel::Rearrange inner_;
  bool is_plain_;
};

}  // namespace lockstep::sharding
