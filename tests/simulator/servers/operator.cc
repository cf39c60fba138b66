#include "tests/simulator/servers/operator.h"

#include "tests/simulator/servers/trainer.h"

namespace lockstep::sim::servers {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSaveFolder = "/save";

}  // namespace

Operator::Operator(World& world, Process& process, const Scenario& scenario, Audit& audit, Crew& crew)
    : Client(world, process, scenario, audit),
      crew_(crew),
      saves_left_(scenario.saves),
      loads_left_(scenario.loads) {}

void Operator::on_step() {
  if (saves_left_ > 0 && dice_.one_in(4)) save_is_due_ = true;
  if (loads_left_ > 0 && has_a_save_ && dice_.one_in(3)) load_is_due_ = true;
  process_.post([this] { act(); });
}

void Operator::on_error(const Status& /*status*/) { process_.after(500ms, ending_in()); }

Task Operator::ending_in(Task then) {
  return [this, then = std::move(then)] {
    then();
    busy_ = false;
    act();
  };
}

void Operator::act() {
  if (state_ == State::kDone || std::exchange(busy_, true)) return;
  if (state_ == State::kRestoring) return restore();
  if (!routing().view.loss.empty()) return sit_out_a_loss();
  if (state_ == State::kCreating) return create();
  if (std::exchange(save_is_due_, false) && saves_left_ > 0) return save();
  if (std::exchange(load_is_due_, false)) {
    --loads_left_;
    return restore();
  }
  if (crew_.trainers_have_finished()) return read_counters();
  busy_ = false;
}

void Operator::create() {
  std::vector<TensorSpec> specs = scenario_.trained;
  specs.push_back(counter_spec(kSharedCounter, false));
  for (const TensorSpec& spec : specs) {
    if (routing().find(spec.name) == nullptr)
      return ask({.kind = Change::Kind::kCreate, .spec = spec}, ending_in());
  }
  state_ = State::kTraining;
  busy_ = false;
  crew_.start_trainers();
}

// The lost server may yet come back. Now and then the operator waits until that is out of the question.
void Operator::sit_out_a_loss() {
  const Duration patience = dice_.one_in(5) ? audit_.calm_at() + 1s - process_.now() : dice_.spread(1ms, 5s);
  process_.after(patience, ending_in([this] {
                   if (!routing().view.loss.empty()) state_ = State::kRestoring;
                 }));
}

void Operator::restore() {
  state_ = State::kRestoring;
  crew_.stop_trainers();
  const Task begin_again = ending_in([this] {
    audit_.see_restore();
    state_ = State::kCreating;
  });
  if (has_a_save_) return ask({.kind = Change::Kind::kLoad, .folder = kSaveFolder}, begin_again);
  if (routing().view.tensors.empty()) return ask({}, begin_again);
  ask({.kind = Change::Kind::kDrop, .spec = routing().view.tensors.front().spec}, ending_in());
}

void Operator::save() {
  --saves_left_;
  audit_.begin_save();
  ask({.kind = Change::Kind::kSave, .folder = kSaveFolder}, ending_in([this] {
        audit_.end_save();
        has_a_save_ = true;
      }));
}

void Operator::read_counters() {
  Ids ids;
  for (std::uint64_t trainer = 0; trainer < crew_.trainers_started(); ++trainer)
    std::ranges::copy(counter_ids(trainer), std::back_inserter(ids));
  pull(counter_spec(kSharedCounter, false), ids, {}, [this](const std::vector<float>& pairs) {
    const std::size_t each = pairs.size() / crew_.trainers_started();
    for (std::uint64_t trainer = 0; trainer < crew_.trainers_started(); ++trainer) {
      const std::string counter = Trainer::shared_counter_of(trainer);
      audit_.check_counter(counter, audit_.floor_of(counter), std::span(pairs).subspan(trainer * each, each));
    }
    state_ = State::kDone;
  });
}

}  // namespace lockstep::sim::servers
