#include "ops/mesh/strided_copy.h"

namespace lockstep::sharding {

StridedCopy::StridedCopy(const std::vector<Dimension>& dimensions) {
  for (const Dimension& next : dimensions) {
    if (next.extent == 1) continue;
    if (!outer_.empty() && outer_.back().x_step == next.extent * next.x_step &&
        outer_.back().y_step == next.extent * next.y_step) {
      outer_.back() = {outer_.back().extent * next.extent, next.x_step, next.y_step};
    } else {
      outer_.push_back(next);
    }
  }
  is_plain_ = outer_.empty() || (outer_.size() == 1 && outer_[0].x_step == 1 && outer_[0].y_step == 1);
  for (Dimension* dimension : {&inner_.columns, &inner_.rows, &inner_.planes, &inner_.volumes}) {
    if (outer_.empty()) break;
    *dimension = outer_.back();
    outer_.pop_back();
  }
}

void StridedCopy::run(Kernels& kernels, const float* x, float* y, std::size_t depth) const {
  if (depth == outer_.size())
    return kernels.run(kernel::Rearrange{x, y, inner_.volumes, inner_.planes, inner_.rows, inner_.columns});
  const Dimension& dimension = outer_[depth];
  for (std::size_t i = 0; i < dimension.extent; ++i)
    run(kernels, x + i * dimension.x_step, y + i * dimension.y_step, depth + 1);
}

}  // namespace lockstep::sharding
