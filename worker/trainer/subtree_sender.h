#pragma once

#include <vector>

#include "actors/actor.h"
#include "job/lanes.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// Cuts the gradient of one subtree of lanes into pushes for its owners. In a step that is double-checked, it
// also takes the gradient's digest.
class SubtreeSender {
 public:
  // With no `early`, it makes only the last pushes.
  SubtreeSender(const Workload& workload, std::uint64_t step, LaneSpan lanes, Address<message::Push> early);

  bool is_checked() const { return is_checked_; }

  // Of a whole dense gradient, which the backward pass finishes from its end: the large strips from element
  // `from` on go early, and the rest wait in the last pushes.
  void send_early(const Array<float>& sum, std::size_t from);
  void keep_rest(const Array<float>& sum);
  // Of a model that streams: the sums of some parameters, in order, over a round of the lanes. They go early.
  void send_parameters(LaneSpan round, std::span<const DensePiece> sums);

  // For a dense gradient that goes by other means.
  void note(const ParameterSlice& gradient);

  // By owner. The caller adds the tables and the loss.
  std::vector<message::Push>& last() { return last_; }
  // Once it has.
  Hash128 digest();

  // Floats, in the memory that they must be in to go to an owner.
  Array<float> outgoing(std::uint32_t owner, const Array<float>& floats) const;

 private:
  std::vector<DensePiece> take_strips(const Array<float>& sum, std::uint32_t owner, std::size_t first);

  const Workload& workload_;
  Address<message::Push> early_;
  bool is_checked_;
  std::vector<message::Push> last_;
  std::vector<std::size_t> unsent_;  // By owner: how many of its first strips.
  GradientMeasures measures_;
};

// What the double check compares, for a subtree of lanes.
Hash128 digest_of(const GradientMeasures& measures, std::uint32_t first_lane);

}  // namespace lockstep
