#include "worker/trainer/weight_stream.h"

#include <algorithm>

namespace lockstep {

WeightStream::WeightStream(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
                           std::shared_ptr<const Workload> workload, Outbox outbox)
    : Actor(runtime, std::move(supervisor)),
      engine_(engine),
      workload_(std::move(workload)),
      outbox_(std::move(outbox)) {}

const Leg& WeightStream::leg_of(std::size_t turn) const {
  const std::vector<Leg>& legs = work_->program->legs();
  return legs[turn % legs.size()];
}

void WeightStream::on(StreamedWork work) {
  require(!work_, "a stream takes one piece of work at a time");
  work_ = std::make_shared<const StreamedWork>(std::move(work));
  finished_ = 0;
  go_on();
}

// Another's weights come in strips, so that none is held twice for long.
void WeightStream::fetch(std::size_t turn) {
  const tables::Placement& placement = workload_->placement;
  const std::vector<std::size_t>& reads = leg_of(turn).reads;
  Turn& fetched =
      turns_.emplace_back(Turn{.weights = std::make_shared<std::vector<Array<float>>>(reads.size())});
  message::Pull pull = work_->pull;
  for (std::size_t read = 0; read < reads.size(); ++read) {
    const Parameter& parameter = workload_->layout().parameters[reads[read]];
    for (std::uint32_t owner = 0; owner < placement.owners(); ++owner) {
      const std::size_t most = owner == workload_->rank ? SIZE_MAX : tables::Placement::kStripFloats;
      for (const tables::DenseRange run : placement.runs(owner)) {
        const tables::DenseRange owned = run.within({parameter.offset, parameter.size});
        for (pull.part_first = owned.first; pull.part_first < owned.end();
             pull.part_first += pull.part_count) {
          pull.part_count = std::min(most, owned.end() - pull.part_first);
          fetched.awaited[pull.part_first] = {owner, read, pull.part_count};
          outbox_.to_member(owner, pull);
        }
      }
    }
  }
  fetched.unplaced = fetched.awaited.size();
}

// The weights stay the same all through a step, so any answer will do for any turn that awaits its part.
void WeightStream::on(message::Pulled answer) {
  const auto turn = std::ranges::find_if(
      turns_, [&](const Turn& each) { return each.awaited.contains(answer.part_first); });
  if (turn == turns_.end() || answer.step != work_->pull.step) return;
  const Part part = turn->awaited.extract(answer.part_first).mapped();
  expect(answer.owner == part.owner && answer.dense.size() == 1 && answer.dense[0].size() == part.size,
         "weights of the wrong size");
  const std::size_t number = finished_ + static_cast<std::size_t>(turn - turns_.begin());
  const Parameter& parameter = workload_->layout().parameters[leg_of(number).reads[part.read]];
  offload(engine_.loading(),
          [workload = workload_, weights = turn->weights, part, number, size = parameter.size,
           first = answer.part_first - parameter.offset, floats = std::move(answer.dense[0])] {
            const Array<float> values = workload->received_from(part.owner, floats);
            Array<float>& whole = (*weights)[part.read];
            if (whole.empty())
              whole = values.size() == size ? values : workload->device().allocate<float>(size);
            if (values.size() < size)
              workload->device().copy(values.bytes(), whole.slice(first, values.size()).bytes());
            return Placed{number};
          });
}

void WeightStream::on(Placed placed) {
  --turns_.at(placed.turn - finished_).unplaced;
  go_on();
}

void WeightStream::on(Ran /*ran*/) {
  is_running_ = false;
  turns_.pop_front();
  ++finished_;
  go_on();
}

void WeightStream::go_on() {
  constexpr std::size_t kTurnsInHand = 2;
  const std::size_t legs = work_->program->legs().size();
  while (turns_.size() < kTurnsInHand && finished_ + turns_.size() < work_->rounds * legs)
    fetch(finished_ + turns_.size());
  if (turns_.empty()) return offload(engine_.computing(), std::exchange(work_, {})->finish);
  if (turns_.front().unplaced > 0 || std::exchange(is_running_, true)) return;
  offload(engine_.computing(), [work = work_, round = finished_ / legs, &leg = leg_of(finished_),
                                weights = turns_.front().weights] {
    work->run(round, leg, std::exchange(*weights, {}));
    return Ran{};
  });
}

message::Wait WeightStream::wait() const {
  if (turns_.empty() || turns_.front().awaited.empty()) return {};
  message::Wait wait{message::Wait::For::kWeights, work_->pull.step, UINT32_MAX, 0};
  for (const auto& [first, part] : turns_.front().awaited) {
    wait.first = std::min(wait.first, part.owner);
    wait.last = std::max(wait.last, part.owner);
  }
  return wait;
}

}  // namespace lockstep
