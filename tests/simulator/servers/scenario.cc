#include "tests/simulator/servers/scenario.h"

#include <fmt/format.h>

#include <numeric>

namespace lockstep::sim::servers {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kIds = 48;
constexpr std::uint64_t kCounterRows = 6;
// Several blocks, the last of them not full.
constexpr std::uint64_t kDenseFloats = 1100;

TensorSpec pick_trained(Dice& dice, bool dense, std::uint32_t lanes) {
  TensorSpec spec{.name = dense ? "dense" : "rows", .dense = dense, .rate = 0.125, .lanes = lanes};
  // A server hands work to another thread only from some size on.
  spec.width = dense ? dice.pick<std::uint64_t>({kDenseFloats, kDenseFloats, kDenseFloats, 66'000}) : 3;
  spec.optimizer = dice.pick({"sgd", "adagrad", "adam"});
  spec.beta1 = 0.9;
  spec.beta2 = 0.99;
  spec.staleness = dice.pick({0, 0, 1, 3});
  spec.init_scale = 0.5F;
  if (dense || !dice.one_in(3)) return spec;
  spec.min_count = dice.pick({0, 2, 3});
  spec.expire_after = dice.pick({0, 2, 5});
  return spec;
}

}  // namespace

Scenario Scenario::pick(Dice& dice) {
  Scenario scenario;
  scenario.servers = dice.pick({1, 2, 2, 3, 3, 4});
  scenario.replicas = dice.pick({1, 2, 2});
  scenario.hosts = dice.between(1, scenario.servers + 1);
  scenario.longest_restart = dice.spread(2ms, 5s);
  scenario.lanes = dice.pick({1, 2, 2, 4});
  scenario.steps = dice.between(6, 20);
  scenario.trained.push_back(pick_trained(dice, false, scenario.lanes));
  if (dice.one_in(2)) scenario.trained.push_back(pick_trained(dice, true, scenario.lanes));
  // With no steps to give it away, only the roster shows that a server is out of date.
  if (dice.one_in(4)) scenario.trained.clear();
  // Slow clients are still at work when a server that was given up returns.
  if (dice.one_in(3)) scenario.think_time = dice.spread(200ms, 3s);
  scenario.saves = dice.pick({0, 1, 3});
  scenario.loads = dice.one_in(4) ? 1 : 0;
  return scenario;
}

std::string Scenario::describe() const {
  std::string text = fmt::format("{} servers on {} hosts, {} replicas, {} lanes, {} steps", servers, hosts,
                                 replicas, lanes, steps);
  for (const TensorSpec& spec : trained) {
    text += fmt::format("\n{}: width {}, {}, staleness {}, min_count {}, expire_after {}", spec.name,
                        spec.width, spec.optimizer, spec.staleness, spec.min_count, spec.expire_after);
  }
  return text;
}

TensorSpec counter_spec(const std::string& name, bool dense) {
  return {.name = name, .dense = dense, .width = dense ? kDenseFloats : 2, .optimizer = "sgd", .rate = 1};
}

std::vector<float> counter_gradient(std::size_t floats, std::uint64_t push) {
  std::vector<float> gradient(floats, -1);
  for (std::size_t i = 1; i < floats; i += 2) gradient[i] = -static_cast<float>(push);
  return gradient;
}

std::vector<std::uint64_t> counter_ids(std::uint64_t client) {
  std::vector<std::uint64_t> ids(kCounterRows);
  std::iota(ids.begin(), ids.end(), client * kCounterRows);
  return ids;
}

std::vector<std::uint64_t> batch_ids(std::uint64_t step, std::uint32_t lane) {
  Dice dice((step << 16U) + lane);
  std::vector<std::uint64_t> ids(dice.below(16));
  for (std::uint64_t& id : ids) id = dice.below(kIds);
  return ids;
}

std::vector<std::uint64_t> all_ids() {
  std::vector<std::uint64_t> ids(kIds);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::vector<float> gradient_of(std::vector<float> values, std::uint64_t step, std::uint32_t lane) {
  const float offset = static_cast<float>(Dice((step << 16U) + lane).below(1000)) / 777 - 0.6F;
  for (float& value : values) value = 0.3F * value + offset;
  return values;
}

}  // namespace lockstep::sim::servers
