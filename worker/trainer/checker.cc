#include "worker/trainer/checker.h"

namespace lockstep {

Checker::Checker(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                 std::shared_ptr<const Workload> workload, Outbox outbox)
    : Actor(runtime, supervisor),
      engine_(engine),
      workload_(std::move(workload)),
      outbox_(std::move(outbox)),
      stream_(std::make_shared<WeightStream>(runtime, std::move(supervisor), engine, workload_, outbox_)) {}

void Checker::on(const message::Recompute& request) {
  const LaneSpan lanes{request.first_lane, request.lane_count};
  expect(lanes.count > 0 && lanes.within(workload_->job.train.lanes) &&
             request.step < workload_->batches.ready_steps() &&
             is_double_checked(workload_->job, request.step),
         "lanes to check that the job lacks");
  offload(engine_.loading(), [workload = workload_, step = request.step, lanes] {
    return Loaded{std::make_shared<LaneWork>(*workload, step, lanes, LaneWork::Route::kMessages)};
  });
}

// The step is not committed until the digest is in, so the owners still have the weights that it read.
void Checker::on(Loaded loaded) {
  expect(!work_, "lanes to check while others were being checked");
  work_ = std::move(loaded.work);
  for (std::uint32_t owner = 0; owner < workload_->placement.owners(); ++owner) {
    message::Pull pull = work_->pull_from(*workload_, owner);
    pull.to_check = true;
    outbox_.to_member(owner, std::move(pull));
  }
}

void Checker::on(message::Pulled answer) {
  if (answer.is_part) return stream_->tell(std::move(answer));
  if (!work_ || answer.step != work_->step()) return;
  expect(work_->fits(*workload_, answer), "weights of the wrong size");
  const std::uint32_t owner = answer.owner;
  answers_.emplace(owner, std::move(answer));
  if (answers_.size() < workload_->placement.owners()) return;
  if (workload_->graph->streams) {
    const auto done = [report = address<message::Recomputed>(), generation = workload_->generation,
                       step = work_->step()](const LaneWork::Outcome& outcome) {
      report({generation, step, outcome.digest});
    };
    StreamedWork work = std::exchange(work_, {})->streamed(workload_, std::exchange(answers_, {}), {}, done);
    work.pull.to_check = true;
    return stream_->tell(std::move(work));
  }
  offload(engine_.computing(), [workload = workload_, work = std::exchange(work_, {}),
                                answers = std::exchange(answers_, {})]() mutable {
    return message::Recomputed{workload->generation, work->step(),
                               work->compute(*workload, std::move(answers), {}, {}).digest};
  });
}

}  // namespace lockstep
