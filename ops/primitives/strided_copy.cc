#include "ops/primitives/strided_copy.h"

namespace lockstep::ir {

StridedCopy::StridedCopy(const Shape& block, const Shape& x_steps, const Shape& y_steps) {
  for (size_t dim = 0; dim < block.size(); ++dim) {
    Dimension next{block[dim], x_steps[dim], y_steps[dim]};
    if (next.extent == 1) continue;
    if (!dimensions_.empty() && dimensions_.back().x_step == next.extent * next.x_step &&
        dimensions_.back().y_step == next.extent * next.y_step) {
      next.extent *= dimensions_.back().extent;
      dimensions_.pop_back();
    }
    dimensions_.push_back(next);
  }
}

bool StridedCopy::is_plain() const {
  return dimensions_.empty() ||
         (dimensions_.size() == 1 && dimensions_[0].x_step == 1 && dimensions_[0].y_step == 1);
}

void StridedCopy::run(Kernels& kernels, ConstMatrix x, Matrix y) const {
  const Dimension rows{y.rows, x.stride, y.stride};
  if (dimensions_.empty()) return run(kernels, x.data, y.data, rows, 0);
  const auto [extent, x_step, y_step] = dimensions_[0];
  if (y.rows == 1 || (x.stride == extent * x_step && y.stride == extent * y_step))
    return run(kernels, x.data, y.data, {y.rows * extent, x_step, y_step}, 1);
  run(kernels, x.data, y.data, rows, 0);
}

// `outer` comes before the dimensions from `next` on. The kernel takes four, and this loops over any others.
void StridedCopy::run(Kernels& kernels, const float* x, float* y, Dimension outer, size_t next) const {
  if (dimensions_.size() - next > 3) {
    for (size_t i = 0; i < outer.extent; ++i)
      run(kernels, x + i * outer.x_step, y + i * outer.y_step, dimensions_[next], next + 1);
    return;
  }
  kernel::Rearrange copy{x, y};
  size_t left = dimensions_.size();
  for (Dimension* place : {&copy.columns, &copy.rows, &copy.planes, &copy.volumes}) {
    if (left == next) {
      *place = outer;
      break;
    }
    *place = dimensions_[--left];
  }
  kernels.run(copy);
}

}  // namespace lockstep::ir
