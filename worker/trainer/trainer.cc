#include "worker/trainer/trainer.h"

#include <algorithm>

namespace lockstep {

Trainer::Trainer(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                 std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> state,
                 std::uint64_t step, Outbox outbox)
    : Actor(runtime, supervisor),
      engine_(engine),
      workload_(std::move(workload)),
      state_(std::move(state)),
      outbox_(std::move(outbox)),
      stream_(std::make_shared<WeightStream>(runtime, std::move(supervisor), engine, workload_, outbox_)),
      committed_(step),
      next_to_load_(step),
      gathered_(step),
      applied_(step) {}

Trainer::~Trainer() { workload_->abandoned.request_stop(); }

void Trainer::account() {
  const Moment now = runtime().now();
  const double time = seconds(now - std::exchange(accounted_until_, now));
  if (assigned_.empty()) return;
  if (computing_ > 0) {
    spending_.compute += time;
  } else if (!steps_.empty() && steps_.begin()->first <= applied_ + workload_->lookahead.window) {
    (steps_.begin()->second.work ? spending_.pull : spending_.data) += time;
  } else {
    (gathered_ > applied_ ? spending_.reduce : spending_.waiting) += time;
  }
}

void Trainer::on(Gathered /*gathered*/) {
  account();
  ++gathered_;
}

void Trainer::on(Applied /*applied*/) {
  account();
  ++applied_;
  ++spending_.steps;
  spent_ = spending_;
}

void Trainer::on(const message::Assign& assign) {
  const LaneSpan lanes{assign.first_lane, assign.lane_count};
  expect(lanes.within(workload_->job.train.lanes), "lanes that the job lacks");
  expect(assigned_.empty() ? assign.first_step == next_to_load_ : assign.first_step >= next_to_load_,
         "lanes for a step that has begun");
  account();
  assigned_[assign.first_step] = lanes;
  load_ahead();
}

void Trainer::on(const message::Commit& commit) {
  expect(commit.verdict.after.step == ++committed_, "a commit out of turn");
  load_ahead();
}

LaneWork::Route Trainer::route() const {
  if (workload_->is_resident) return LaneWork::Route::kResident;
  return exchange_ ? LaneWork::Route::kTablesOnly : LaneWork::Route::kMessages;
}

void Trainer::load_ahead() {
  const std::uint64_t end =
      std::min(committed_ + workload_->lookahead.loading, workload_->batches.ready_steps());
  for (; !assigned_.empty() && next_to_load_ < end; ++next_to_load_) {
    if (assigned_.size() > 1 && std::next(assigned_.begin())->first == next_to_load_)
      assigned_.erase(assigned_.begin());
    const LaneSpan lanes = assigned_.begin()->second;
    if (lanes.count == 0) continue;
    steps_.try_emplace(next_to_load_);
    offload(engine_.loading(), [workload = workload_, step = next_to_load_, lanes, route = route()] {
      return Loaded{std::make_shared<LaneWork>(*workload, step, lanes, route)};
    });
  }
}

void Trainer::on(Loaded loaded) {
  account();
  Step& step = steps_.at(loaded.work->step());
  step.work = std::move(loaded.work);
  // The first step waits for the batches after it, so that a GPU's memory peaks then and at no later step.
  const auto is_loading = [](const auto& each) { return !each.second.work; };
  if (workload_->is_resident && pace_.steps == 0 && std::ranges::any_of(steps_, is_loading)) return;
  pull_ahead();
}

// A pull waits at its owner, which answers the moment that it has the state to read.
void Trainer::pull_ahead(std::span<message::Push> pushes) {
  for (auto& [number, step] : steps_) {
    if (!step.work || number > steps_.begin()->first + workload_->lookahead.pulling) break;
    if (std::exchange(step.pulled, true)) continue;
    for (std::uint32_t owner = 0; owner < workload_->placement.owners(); ++owner) {
      message::Pull pull = step.work->pull_from(*workload_, owner);
      if (pushes.empty()) {
        outbox_.to_member(owner, std::move(pull));
      } else {
        pushes[owner].pulls.push_back(std::move(pull));
      }
    }
  }
}

void Trainer::on(message::Pulled answer) {
  if (answer.is_part) return stream_->tell(std::move(answer));
  const auto found = steps_.find(answer.step);
  if (found == steps_.end() || !found->second.pulled || found->second.computing) return;
  Step& step = found->second;
  expect(step.work->fits(*workload_, answer), "weights of the wrong size");
  const std::uint32_t owner = answer.owner;
  step.answers.emplace(owner, std::move(answer));
  compute_if_ready(step);
}

void Trainer::on(DenseFloats weights) {
  Step& step = steps_.at(weights.step);
  step.dense = std::move(weights.arrays[0]);
  compute_if_ready(step);
}

void Trainer::compute_if_ready(Step& step) {
  if (step.answers.size() < workload_->placement.owners() || (exchange_ && step.dense.empty())) return;
  account();
  step.computing = true;
  if (computing_++ == 0) computing_since_ = runtime().now();
  if (workload_->graph->streams) {
    const auto done = [computed = address<Computed>(), number = step.work->step()](
                          LaneWork::Outcome outcome) { computed({number, std::move(outcome)}); };
    return stream_->tell(
        step.work->streamed(workload_, std::exchange(step.answers, {}), address<message::Push>(), done));
  }
  if (workload_->is_resident) {
    return offload(engine_.owning(), [workload = workload_, work = step.work, state = state_,
                                      answers = std::exchange(step.answers, {})]() mutable {
      return Computed{work->step(), work->compute_resident(*workload, std::move(answers), *state)};
    });
  }
  offload(engine_.computing(), [workload = workload_, work = step.work, early = address<message::Push>(),
                                answers = std::exchange(step.answers, {}),
                                dense = std::move(step.dense)]() mutable {
    return Computed{work->step(), work->compute(*workload, std::move(answers), std::move(dense), early)};
  });
}

void Trainer::on(message::Push push) const {
  if (workload_->job.cluster.reduce == Reduce::kCoordinator) return outbox_.to_coordinator(std::move(push));
  const std::uint32_t owner = push.owner;
  outbox_.to_member(owner, std::move(push));
}

void Trainer::on(Computed computed) {
  account();
  --computing_;
  const Moment now = runtime().now();
  pace_ = {pace_.steps + 1, pace_.lanes + steps_.at(computed.step).work->lanes().count,
           pace_.seconds + seconds(now - std::exchange(computing_since_, now))};
  steps_.erase(computed.step);
  if (is_double_checked(workload_->job, computed.step))
    outbox_.to_coordinator(message::Digest{workload_->generation, computed.step, computed.outcome.digest});
  if (computed.outcome.report) {
    ++gathered_;
    outbox_.to_coordinator(std::move(*computed.outcome.report));
    return pull_ahead();
  }
  if (exchange_) exchange_({{computed.step, std::move(computed.outcome.sums)}});
  std::vector<message::Push>& pushes = computed.outcome.pushes;
  const bool to_owners = workload_->job.cluster.reduce == Reduce::kSharded;
  pull_ahead(std::span(pushes).first(to_owners ? workload_->placement.owners() : 0));
  // Each begins with the owner after itself, so that they do not all send to one at a time.
  const std::size_t first = (workload_->rank + 1) % workload_->placement.owners();
  for (std::size_t i = 0; i < pushes.size(); ++i) on(std::move(pushes[(first + i) % pushes.size()]));
}

message::Wait Trainer::wait() const {
  for (const auto& [number, step] : steps_) {
    if (!step.pulled || step.computing || step.answers.size() == workload_->placement.owners()) continue;
    return wait_for_weights(*workload_, number, step.answers);
  }
  return stream_->wait();
}

}  // namespace lockstep
