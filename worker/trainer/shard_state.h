#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "replication/replicated_shard.h"

namespace lockstep {

// What a worker has of a job from one generation to the next: its shard, the gradients that await their
// verdicts, and what recovery needs to know of them. Only the owning queue touches it.
// If a change throws, it is spoilt: it reports nothing, and any other use throws.
class ShardState final : public replication::ReplicatedShard {
 public:
  static constexpr std::uint64_t kId = 0;

  // The shard has some slots, or none, of the state at the step that `start` names.
  ShardState(std::shared_ptr<Shard> shard, const message::Start& start);

  const std::shared_ptr<Shard>& shard() const override;
  message::Fenced report(message::Generation fence) const;

  // Applies the start's verdicts, and forgets all later gradients.
  void resume(const message::Start& start);
  void unpack(const tables::SlotSet& slots, Shard::Contents contents) override;
  // Every member is ready, so slots that have moved away are safe to drop.
  void activate(const tables::SlotSet& owned, const tables::SlotSet& held);
  // A step's gradient comes in so many parts: its own, and one from each owner whose copies it has.
  void hold(std::uint64_t step, ParameterSlice part, std::size_t parts);
  void hold(std::uint64_t step, ResidentGradient whole);
  void commit(const message::Verdict& verdict);

 private:
  struct Gradient {
    std::vector<ParameterSlice> parts;
    bool whole = false;
    std::optional<ResidentGradient> resident;  // In place of the parts.
  };

  template <class Change>
  void change(const Change& make);

  std::shared_ptr<Shard> shard_;
  bool spoilt_ = false;
  std::uint32_t started_;
  std::uint32_t ran_ = 0;
  tables::SlotSet owned_;
  message::Tally tally_;
  std::map<std::uint64_t, Gradient> gradients_;  // By step.
  std::deque<message::Verdict> verdicts_;
};

}  // namespace lockstep
