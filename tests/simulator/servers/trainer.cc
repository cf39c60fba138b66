#include "tests/simulator/servers/trainer.h"

#include <fmt/format.h>

namespace lockstep::sim::servers {

Trainer::Trainer(World& world, Process& process, const Scenario& scenario, Audit& audit, Settings settings)
    : Client(world, process, scenario, audit), settings_(std::move(settings)) {}

std::string Trainer::shared_counter_of(std::uint64_t number) {
  return fmt::format("{}/{}", kSharedCounter, number);
}

void Trainer::on_view() {
  if (!routing().view.loss.empty() || std::exchange(begun_, true)) return;
  tasks_left_ = scenario_.trained.size() + 3;
  for (const TensorSpec& spec : scenario_.trained) take_up(spec);
  count({shared_counter_of(settings_.number), counter_spec(kSharedCounter, false),
         counter_ids(settings_.number)},
        scenario_.steps, [this] { finish_a_task(); });
  use_own_counter();
  use_own_table();
}

void Trainer::take_up(const TensorSpec& spec) {
  measure(spec, [this, &spec](std::uint64_t step) { train(spec, step); });
}

// The last pull waits for every step, so the trainer stays for as long as its pushes may be needed again.
void Trainer::train(const TensorSpec& spec, std::uint64_t step) {
  const std::uint32_t lane = settings_.lane;
  const bool is_last = step >= scenario_.steps;
  if (is_last) step = scenario_.steps + spec.staleness;
  const Ids ids = is_last ? all_ids() : batch_ids(step, lane);
  const auto go_on = [=, this, &spec](std::vector<float> values) {
    // A pull of no rows asks no server, and so waits for no step.
    if (!values.empty()) audit_.check_read(spec, step, lane, values);
    if (is_last) return finish_a_task();
    if (lane == 0 && !spec.dense) settings_.on_step();
    after_work([=, this, &spec, gradient = gradient_of(std::move(values), step, lane)] {
      push(spec, ids, gradient, {.at_step = true, .step = step, .lane = lane},
           [this, &spec, step] { train(spec, step + 1); });
    });
  };
  pull(spec, ids, step, go_on, settings_.is_successor ? Task([this, &spec] { take_up(spec); }) : Task());
}

// A round is a few pushes that are on their way together, and then a pull.
void Trainer::count(const Counter& counter, std::uint64_t rounds, const Task& then) {
  if (rounds == 0) return then();
  const auto check = [=, this] {
    pull(counter.spec, counter.ids, {},
         [=, this, floor = audit_.floor_of(counter.name)](const std::vector<float>& pairs) {
           audit_.check_counter(counter.name, floor, pairs);
           if (scenario_.trained.empty() && settings_.lane == 0) settings_.on_step();
           after_work([=, this] { count(counter, rounds - 1, then); });
         });
  };
  const std::size_t floats = counter.spec.width * (counter.spec.dense ? 1 : counter.ids.size());
  const auto unanswered = std::make_shared<std::uint64_t>(dice_.between(1, 3));
  for (std::uint64_t i = 0; i < *unanswered; ++i) {
    const std::uint64_t number = audit_.begin_push(counter.name);
    push(counter.spec, counter.ids, counter_gradient(floats, number), {}, [=, this] {
      audit_.raise_floor(counter.name, number);
      if (--*unanswered == 0) check();
    });
  }
}

void Trainer::drop_and_finish(const TensorSpec& spec) {
  ask({.kind = Change::Kind::kDrop, .spec = spec}, [this, spec] {
    if (routing().find(spec.name) != nullptr) audit_.violate(spec.name + " is there after it was dropped");
    finish_a_task();
  });
}

void Trainer::replace_rows(const TensorSpec& spec, std::uint64_t rounds) {
  if (rounds == 0) return drop_and_finish(spec);
  const Ids ids{rounds, rounds + 1, 1000 + rounds};
  const auto check = [=, this](const Ids& listed) {
    if (listed != ids) audit_.violate(spec.name + " has other rows than were assigned");
    replace_rows(spec, rounds - 1);
  };
  assign(spec, ids, [=, this] { after_work([=, this] { list(spec, check); }); });
}

void Trainer::use_own_table() {
  const TensorSpec spec = counter_spec(fmt::format("assigned-{}", settings_.number), false);
  ask({.kind = Change::Kind::kCreate, .spec = spec}, [=, this] { replace_rows(spec, scenario_.steps / 3); });
}

void Trainer::use_own_counter() {
  const TensorSpec spec = counter_spec(fmt::format("own-{}", settings_.number), true);
  const auto drop = [this, spec] { drop_and_finish(spec); };
  ask({.kind = Change::Kind::kCreate, .spec = spec},
      [=, this] { count({spec.name, spec}, scenario_.steps / 3, drop); });
}

void Trainer::finish_a_task() {
  if (--tasks_left_ > 0) return;
  say_goodbye();
  settings_.on_exit(true);
}

}  // namespace lockstep::sim::servers
