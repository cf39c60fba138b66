#include "worker/trainer/owner.h"

#include "store/checkpoint/shard_file.h"
#include "store/gradient.h"

namespace lockstep {
namespace {

// In the host's memory.
ParameterSlice part_for_copy(const Workload& workload, const ParameterSlice& gradient, std::uint32_t holder,
                             const tables::SlotSet& slots) {
  ParameterSlice part;
  const std::vector<tables::Placement::Strip>& strips = workload.placement.strips(workload.rank);
  for (std::size_t strip = 0; strip < strips.size(); ++strip) {
    if (strips[strip].copy == holder) part.dense.push_back(gradient.dense[strip]);
  }
  for (const TableRows& rows : gradient.tables)
    part.tables.push_back(rows_in(*workload.kernels, rows, slots));
  return downloaded(workload.device(), std::move(part));
}

}  // namespace

Owner::Owner(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
             std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> state, std::uint64_t step,
             Outbox outbox, Address<Trainer::Applied> on_applied)
    : Actor(runtime, std::move(supervisor)),
      engine_(engine),
      workload_(std::move(workload)),
      state_(std::move(state)),
      step_(step),
      outbox_(std::move(outbox)),
      on_applied_(std::move(on_applied)),
      sources_{workload_->rank} {
  std::map<std::uint32_t, tables::SlotSet> copies;
  for (std::size_t slot = 0; slot < tables::kSlots; ++slot) {
    const std::uint16_t owner = workload_->placement.owner_of_slot(slot);
    const std::uint16_t copy = workload_->placement.copy_of_slot(slot);
    if (copy == workload_->rank) sources_.insert(owner);
    if (owner == workload_->rank && copy != tables::Placement::kNobody) copies[copy].set(slot);
  }
  copies_ = std::make_shared<const std::map<std::uint32_t, tables::SlotSet>>(std::move(copies));
}

// Nobody will publish what it is still writing.
Owner::~Owner() {
  if (const auto snapshot = snapshot_.lock()) snapshot->abandon();
}

void Owner::on(LendTo lend) {
  exchange_ = std::move(lend.exchange);
  on_served_ = std::move(lend.on_served);
  on_served_(served_);
  lend_weights();
}

void Owner::lend_weights() {
  if (!exchange_ || step_ >= workload_->batches.ready_steps()) return;
  offload(engine_.owning(), [workload = workload_, state = state_, exchange = exchange_, step = step_] {
    DenseFloats runs{step};
    for (const tables::DenseRange run : workload->placement.runs(workload->rank))
      runs.arrays.push_back(state->shard()->dense_weights(run));
    exchange({std::move(runs)});
  });
}

void Owner::on(message::Pull pull) {
  expect(pull.asker < workload_->placement.owners() + (pull.to_check ? 1 : 0) &&
             (pull.part_count > 0 || pull.ids.size() == workload_->layout().tables.size()),
         "a pull that does not fit the job");
  if (pull.step < step_) return;
  if (pull.part_count > 0) return serve_part(pull);
  if (pull.to_score)
    return pull.step == step_ ? serve_to_score(std::move(pull)) : early_scoring_.push_back(std::move(pull));
  if (pull.step - step_ <= workload_->lookahead.window) return serve(std::move(pull));
  expect(!pull.to_check, "a pull to check a step that is not reduced");
  expect(pull.step - step_ <= 2 * workload_->lookahead.loading, "a pull for a distant step");
  const std::pair key(pull.step, pull.asker);
  early_pulls_.emplace(key, std::move(pull));
}

// Without staleness the dense weights go out uncopied. They cannot change under the asker, since the next
// commit waits for its push.
void Owner::serve(message::Pull pull) {
  const Staleness staleness = workload_->job.train.staleness;
  const std::size_t age = staleness.async ? 0 : step_ - (pull.step - std::min(pull.step, staleness.steps));
  offload(engine_.owning(), [workload = workload_, state = state_, age, pull = std::move(pull)] {
    Shard& shard = *state->shard();
    message::Pulled answer{pull.generation, pull.step, workload->rank, {}, {}, pull.to_check};
    for (const tables::DenseRange run : workload->placement.runs(workload->rank)) {
      if (!pull.tables_only)
        answer.dense.push_back(workload->sent_to(pull.asker, shard.dense_weights(run, age)));
    }
    for (std::size_t t = 0; t < pull.ids.size(); ++t) {
      answer.rows.push_back(pull.asker == workload->rank ? shard.rows(t, pull.ids[t], age)
                                                         : shard.rows_on_host(t, pull.ids[t], age));
    }
    return Answered{pull.asker, std::move(answer)};
  });
}

void Owner::serve_to_score(message::Pull pull) {
  offload(engine_.owning(), [workload = workload_, state = state_, pull = std::move(pull)] {
    Shard& shard = *state->shard();
    message::Pulled answer{
        .generation = pull.generation, .step = pull.step, .owner = workload->rank, .to_score = true};
    for (const tables::DenseRange run : workload->placement.runs(workload->rank)) {
      if (!pull.tables_only) answer.dense.push_back(workload->sent_to(pull.asker, shard.dense_weights(run)));
    }
    for (std::size_t t = 0; t < pull.ids.size(); ++t) {
      const TableRows rows =
          t + 1 == pull.whole_table
              ? shard.present_rows(t, shard.ids_in(t, workload->placement.owned_by(workload->rank)))
              : shard.present_rows(t, pull.ids[t].span());
      answer.ids.push_back(rows.ids);
      answer.rows.push_back(rows.values);
    }
    return Outgoing{pull.asker, std::move(answer)};
  });
}

void Owner::serve_part(const message::Pull& pull) {
  const tables::DenseRange part{pull.part_first, pull.part_count};
  const auto holds_it = [&](tables::DenseRange run) { return run.within(part) == part; };
  expect(pull.step == step_ && std::ranges::any_of(workload_->placement.runs(workload_->rank), holds_it),
         "a pull for weights that are not here");
  offload(engine_.owning(), [workload = workload_, state = state_, pull, part] {
    return Answered{pull.asker,
                    {.generation = pull.generation,
                     .step = pull.step,
                     .owner = workload->rank,
                     .dense = {workload->sent_to(pull.asker, state->shard()->dense_weights(part))},
                     .to_check = pull.to_check,
                     .to_score = pull.to_score,
                     .is_part = true,
                     .part_first = part.first}};
  });
}

void Owner::on(Answered answered) {
  if (answered.asker == workload_->placement.owners())
    return outbox_.to_coordinator(std::move(answered.answer));
  if (answered.answer.to_check || answered.answer.is_part)
    return outbox_.to_member(answered.asker, std::move(answered.answer));
  const std::uint64_t step = answered.answer.step;
  served_ = {step, (served_.step == step ? served_.pulls : 0) + 1};
  outbox_.to_member(answered.asker, std::move(answered.answer));
  if (on_served_) on_served_(served_);
}

void Owner::expect_step_in_flight(std::uint64_t step) const {
  expect(step >= step_ && step - step_ <= workload_->lookahead.window,
         "a gradient for a step that is not in flight");
}

void Owner::on(Reducer::Summed summed) {
  expect(summed.push.owner == workload_->rank, "a gradient for another owner");
  expect_step_in_flight(summed.push.step);
  offload(engine_.owning(), [workload = workload_, state = state_, copies = copies_, parts = sources_.size(),
                             send = address<Outgoing>(), push = std::move(summed.push)]() mutable {
    for (const auto& [holder, slots] : *copies) {
      send({holder, message::Copy{push.generation, push.step, push.owner,
                                  part_for_copy(*workload, push.gradient, holder, slots)}});
    }
    GradientMeasures measures = measure_gradient(*workload->kernels, workload->layout(), push.gradient);
    measures.loss = push.loss;
    state->hold(push.step, std::move(push.gradient), parts);
    return Held{push.step, push.owner, report_of(*workload, push.step, measures)};
  });
}

void Owner::on(message::Copy copy) {
  expect(copy.owner != workload_->rank && sources_.contains(copy.owner), "a copy for another holder");
  expect_step_in_flight(copy.step);
  std::vector<tables::DenseRange> ranges;
  for (const tables::Placement::Strip& strip : workload_->placement.strips(copy.owner)) {
    if (strip.copy == workload_->rank) ranges.push_back(strip.range);
  }
  expect(has_shape(copy.gradient, ranges, 1, table_widths(workload_->layout())), "a copy of the wrong size");
  offload(engine_.owning(),
          [workload = workload_, state = state_, parts = sources_.size(), copy = std::move(copy)]() mutable {
            state->hold(copy.step, uploaded(workload->device(), std::move(copy.gradient)), parts);
            return Held{copy.step, copy.owner};
          });
}

void Owner::on(const Held& held) {
  Arrivals& arrivals = arrivals_.try_emplace(held.step, Arrivals{sources_}).first->second;
  expect(arrivals.missing.erase(held.owner) == 1, "a gradient twice");
  if (held.report) arrivals.report = held.report;
  if (arrivals.missing.empty() && arrivals.report) outbox_.to_coordinator(*arrivals.report);
}

void Owner::on(const message::Commit& commit) {
  offload(engine_.owning(), [state = state_, verdict = commit.verdict, applied = on_applied_] {
    state->commit(verdict);
    applied({});
  });
  arrivals_.erase(step_++);
  lend_weights();
  for (message::Pull& pull : std::exchange(early_scoring_, {})) on(std::move(pull));
  // Peers first: their answers have further to go.
  const std::uint64_t due = step_ + workload_->lookahead.window;
  auto own = early_pulls_.extract({due, workload_->rank});
  while (!early_pulls_.empty() && early_pulls_.begin()->first.first == due)
    serve(std::move(early_pulls_.extract(early_pulls_.begin()).mapped()));
  if (own) serve(std::move(own.mapped()));
}

void Owner::on(message::Save save) {
  expect(save.step == step_, "a request to save another step");
  offload(engine_.owning(), [workload = workload_, state = state_, save = std::move(save)] {
    return Frozen{save, Snapshot::take(state->shard(), workload->placement.owned_by(workload->rank))};
  });
}

void Owner::on(Frozen frozen) {
  snapshot_ = frozen.snapshot;
  offload(engine_.disk(), [workload = workload_, &files = runtime().files(),
                           frozen = std::move(frozen)]() mutable {
    const std::shared_ptr<Snapshot> snapshot = std::move(frozen.snapshot);
    const message::Save& save = frozen.save;
    try {
      const checkpoint::SavedShard saved =
          checkpoint::save_shard(*snapshot, files, save.folder, workload->rank, workload->placement.owners());
      return message::Saved{
          save.generation, save.step, {{saved.record.size, saved.record.checksum}}, saved.fingerprint};
    } catch (...) {
      return message::Saved{.generation = save.generation, .step = save.step, .error = current_error()};
    }
  });
}

message::Wait Owner::wait() const {
  for (const auto& [step, arrivals] : arrivals_) {
    if (arrivals.report && !arrivals.missing.empty())
      return {message::Wait::For::kCopy, step, *arrivals.missing.begin(), *arrivals.missing.rbegin()};
  }
  return {};
}

}  // namespace lockstep
