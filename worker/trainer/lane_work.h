#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "actors/actor.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/mesh_step.h"
#include "worker/trainer/subtree_sender.h"
#include "worker/trainer/weight_stream.h"

namespace lockstep {

using PullAnswers = std::map<std::uint32_t, message::Pulled>;  // By owner.

// The flat vector, on the device. It lets go of the answers' arrays as it copies them.
Array<float> gathered_dense(const Workload& workload, PullAnswers& answers);

// Whether the answer has all of its owner's dense weights.
bool has_dense_runs(const Workload& workload, const message::Pulled& answer);

// For the owners that have yet to answer. There is at least one.
message::Wait wait_for_weights(const Workload& workload, std::uint64_t step, const PullAnswers& answers);

// One worker's lanes of one step: read and grouped ahead of time, then computed once the weights have come.
class LaneWork : public std::enable_shared_from_this<LaneWork> {
 public:
  struct Outcome {
    std::vector<message::Push> pushes;  // The last for each subtree and owner.
    std::vector<Array<float>> sums;     // By subtree: the dense gradients that the pushes leave out.
    Hash128 digest;                     // Of all of it, in a step that is double-checked.
  };

  // With `tables_only`, or if the model streams, dense weights and gradients travel by other means.
  LaneWork(const Workload& workload, std::uint64_t step, LaneSpan lanes, bool tables_only);

  std::uint64_t step() const { return step_; }
  LaneSpan lanes() const { return lanes_; }
  message::Pull pull_from(const Workload& workload, std::uint32_t owner) const;
  // Whether this is the size of answer that pull_from() asked for.
  bool fits(const Workload& workload, const message::Pulled& answer) const;

  // Takes each owner's answer, and the dense weights if the answers lack them. Large strips go to
  // `early`, from any thread, as soon as they are final, unless the step is double-checked.
  Outcome compute(const Workload& workload, PullAnswers answers, Array<float> dense,
                  const Address<message::Push>& early) const;
  // The same for a model that streams. All of the dense gradient goes to `early`, if that is set.
  StreamedWork streamed(const std::shared_ptr<const Workload>& workload, PullAnswers answers,
                        const Address<message::Push>& early, Address<Outcome> done) const;

 private:
  // A whole subtree of the lanes. Its ids are grouped by themselves, since its sum travels by itself.
  struct Subtree {
    LaneSpan lanes;
    std::vector<tables::IdGroups> groups;  // By id source.
  };

  Subtree group(const Workload& workload, std::span<const Array<std::uint64_t>> ids, LaneSpan lanes) const;
  MeshStep spread(const Workload& workload, PullAnswers answers, Array<float> dense) const;
  std::vector<SubtreeSender> senders(const Workload& workload, const Address<message::Push>& early) const;
  static void add_tables_and_loss(const Workload& workload, const Subtree& subtree, const MeshStep& results,
                                  SubtreeSender& sender);

  std::uint64_t step_;
  LaneSpan lanes_;
  bool tables_only_;
  std::vector<BatchFeed> batches_;                     // By device.
  std::vector<std::vector<std::size_t>> lane_starts_;  // By id source: the ids before each lane, then all.
  std::vector<tables::IdGroups> groups_;               // Over all the lanes, so that a row is pulled once.
  std::vector<Subtree> subtrees_;
};

}  // namespace lockstep
