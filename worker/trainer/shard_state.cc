#include "worker/trainer/shard_state.h"

#include "worker/trainer/lookahead.h"

namespace lockstep {

ShardState::ShardState(std::shared_ptr<Shard> shard, const message::Start& start)
    : shard_(std::move(shard)), started_(start.generation.number), tally_(start.job.tally) {}

const std::shared_ptr<Shard>& ShardState::shard() const {
  if (spoilt_) throw failure("an earlier error has spoilt its shard");
  return shard_;
}

template <class Change>
void ShardState::change(const Change& make) {
  Shard& sound = *shard();
  spoilt_ = true;
  make(sound);
  spoilt_ = false;
}

message::Fenced ShardState::report(message::Generation fence) const {
  if (spoilt_) return {fence};
  std::uint64_t reach = tally_.step;
  while (gradients_.contains(reach) && gradients_.at(reach).whole) ++reach;
  return {fence,
          {{kId, tally_.step, reach, tables::slot_list(shard_->held())}},
          tables::slot_list(owned_),
          {started_, ran_, tally_, {verdicts_.begin(), verdicts_.end()}}};
}

void ShardState::resume(const message::Start& start) {
  for (const message::Verdict& verdict : start.job.verdicts) commit(verdict);
  if (tally_.step != start.job.tally.step)
    throw failure("the coordinator starts from a step that this worker is not at");
  gradients_.clear();
  started_ = start.generation.number;
}

void ShardState::unpack(const tables::SlotSet& slots, Shard::Contents contents) {
  change([&](Shard& shard) { shard.unpack(slots, std::move(contents)); });
}

void ShardState::activate(const tables::SlotSet& owned, const tables::SlotSet& held) {
  change([&](Shard& shard) { shard.keep_only(held); });
  ran_ = started_;
  owned_ = owned;
}

void ShardState::hold(std::uint64_t step, ParameterSlice part, std::size_t parts) {
  change([&](Shard& /*unchanged*/) {
    Gradient& gradient = gradients_[step];
    gradient.parts.push_back(std::move(part));
    gradient.whole = gradient.parts.size() == parts;
  });
}

void ShardState::hold(std::uint64_t step, ResidentGradient whole) {
  change([&](Shard& /*unchanged*/) { gradients_[step] = {{}, true, std::move(whole)}; });
}

void ShardState::commit(const message::Verdict& verdict) {
  change([&](Shard& shard) {
    const auto gradient = gradients_.extract(tally_.step);
    if (verdict.after.step != tally_.step + 1 || gradient.empty() || !gradient.mapped().whole)
      throw failure("the coordinator committed a step that was not reduced");
    const Shard::Verdict numbers{tally_.step,  tally_.updates,      verdict.dense_clip, verdict.table_clip,
                                 verdict.skip, verdict.group_clips, verdict.plateaus};
    const std::optional<ResidentGradient>& resident = gradient.mapped().resident;
    resident ? shard.apply(*resident, numbers) : shard.apply(gradient.mapped().parts, numbers);
    tally_ = verdict.after;
    // No other member can be further behind than this.
    verdicts_.push_back(verdict);
    if (verdicts_.size() > Lookahead(shard.setup().staleness).window + 1) verdicts_.pop_front();
  });
}

}  // namespace lockstep
