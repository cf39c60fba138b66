#pragma once

#include <map>
#include <optional>
#include <vector>

#include "replication/recovery.h"

namespace lockstep {

// A step that a job's fenced workers can go on from.
struct JobRecovery {
  replication::Recovery slots;
  message::Tally tally;
  // For each worker whose state is of use, the verdicts that take it to that step.
  std::map<PeerId, std::vector<message::Verdict>> catch_up;
};

// What a coordinator remembers of the steps that it has committed. After a restart that is nothing, and the
// workers' reports make up for it.
class CommitHistory {
 public:
  // No worker can be more than `window` + 1 commits behind.
  explicit CommitHistory(std::uint64_t window) : window_(window) {}

  void on_activated(std::uint32_t generation) { ran_ = generation; }
  // No state that a generation up to this one has given a worker is of use.
  void distrust(std::uint32_t generation) { ran_ = generation + 1; }
  void on_commit(const message::Verdict& verdict);
  void forget_after(std::uint64_t step);

  // Nothing unless the workers have every slot between them. `generation` is the one that fenced them.
  std::optional<JobRecovery> recover(replication::Reports reports, std::uint32_t generation) const;

 private:
  std::uint64_t window_;
  std::uint32_t ran_ = 0;
  std::vector<message::Verdict> verdicts_;
};

}  // namespace lockstep
