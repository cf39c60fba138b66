#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "actors/actor.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/mesh_step.h"
#include "worker/trainer/shard_state.h"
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
    std::vector<message::Push> pushes;       // The last for each subtree and owner.
    std::vector<Array<float>> sums;          // By subtree: the dense gradients that the pushes leave out.
    Hash128 digest;                          // Of all of it, in a step that is double-checked.
    std::optional<message::Reduced> report;  // Of a resident step, in place of the pushes.
  };

  // How weights come and gradients go.
  enum class Route : std::uint8_t {
    kMessages,
    kTablesOnly,  // Dense ones travel by other means, as they always do if the model streams.
    kResident,    // The pull brings no rows, and nothing is pushed; see Workload::is_resident.
  };

  LaneWork(const Workload& workload, std::uint64_t step, LaneSpan lanes, Route route);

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
  // A resident step, on the shard's queue. It reads its rows from the shard, and leaves its gradient there.
  Outcome compute_resident(const Workload& workload, PullAnswers answers, ShardState& state) const;

 private:
  // A whole subtree of the lanes. Its ids are grouped by themselves, since its sum travels by itself.
  struct Subtree {
    LaneSpan lanes;
    std::vector<tables::IdGroups> groups;  // By id source.
  };

  // A source's ids, and their lanes, on the device.
  struct UploadedIds {
    Array<std::uint64_t> ids;
    Array<tables::LaneRun> runs;
  };

  std::vector<tables::LaneRun> runs_of(std::size_t source, LaneSpan lanes) const;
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
  std::vector<UploadedIds> uploaded_;  // By id source, for a resident step, whose groups are empty.
};

}  // namespace lockstep
