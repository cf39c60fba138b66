#pragma once

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "transport/messages/commands.capnp.h"

namespace lockstep::queue {

// A job's loss in a bounded number of points.
class LossCurve {
 public:
  using Points = std::vector<LossPoint>;
  static constexpr std::size_t kMostPoints = 256;

  explicit LossCurve(Points points = {}) : points_(std::move(points)) {
    if (points_.size() > 1) stride_ = std::max<std::uint64_t>(1, points_[1].step - points_[0].step);
  }

  const Points& points() const { return points_; }

  // A step that is done again counts once.
  void add(std::uint64_t step, double loss) {
    const std::uint64_t drawn = points_.empty() ? 0 : points_.back().step;
    if (step <= std::max(drawn, last_step_) || !std::isfinite(loss)) return;
    last_step_ = step;
    sum_ += loss;
    ++count_;
    if (step - drawn < stride_) return;
    points_.push_back({step, std::exchange(sum_, 0) / std::exchange(count_, 0)});
    if (points_.size() < kMostPoints) return;
    for (std::size_t i = 0; i < kMostPoints / 2; ++i)
      points_[i] = {points_[2 * i + 1].step, (points_[2 * i].loss + points_[2 * i + 1].loss) / 2};
    points_.resize(kMostPoints / 2);
    stride_ *= 2;
  }

 private:
  Points points_;
  std::uint64_t stride_ = 1;
  std::uint64_t last_step_ = 0;
  double sum_ = 0;
  double count_ = 0;
};

}  // namespace lockstep::queue
