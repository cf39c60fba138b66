#include "tests/simulator/servers/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace lockstep::sim::servers {
namespace {

using namespace std::chrono_literals;

// Longer than a passing fault and the timeouts that follow it.
constexpr Duration kTimeToCalm = 45s;
constexpr Duration kLongestStandstill = 4min;
constexpr Duration kLongestRun = 1h;

bool mentions(const std::string& text, std::string_view part) { return text.find(part) != std::string::npos; }

}  // namespace

Audit::Audit(World& world, const Reads* reference)
    : Findings(world.scheduler), world_(world), reference_(reference) {}

void Audit::witness(Fault fault, const std::string& victim) {
  using enum Fault;
  count(name_of(fault));
  struck_at_ = stirred_at_ = world_.scheduler.now();
  harmed_ = harmed_ || is_harmful(fault);
  partitioned_ = partitioned_ || fault == kPartition;
  disk_was_full_ = disk_was_full_ || fault == kFillDisk;
  for (auto& [name, server] : servers_) {
    const bool loses_power = fault == kAllLosePower ||
                             (fault == kHostLosesPower && victim == std::to_string(server.process->host()));
    const bool only_slows = fault == kSlowMember || fault == kLongTask || fault == kHangMember;
    if (server.process->is_alive() && (loses_power || (name == victim && !only_slows))) put_at_risk(server);
  }
}

void Audit::put_at_risk(ServerRecord& server) { server.struck = server.struck_since_view = true; }

void Audit::see_view(const View& view) {
  rows_are_lost_ = !view.loss.empty();
  if (rows_are_lost_) {
    rows_were_lost_ = true;
    note("losses", "clients are told: " + view.loss);
    if (const char* bar = bar_to_loss(false)) violate(fmt::format("rows were lost, though {}", bar));
  }
  if (view.names.empty()) return;
  note("generations", fmt::format("the view has {}", fmt::join(view.names, ", ")));
  served_ = view;
  for (auto& [name, server] : servers_) server.struck_since_view = false;
}

std::vector<const Process*> Audit::suspects() const {
  std::vector<const Process*> found;
  for (const auto& [name, server] : servers_) {
    const bool may_hold_slots = std::ranges::count(served_.names, name) > 0 || server.process->is_alive();
    if (server.struck_since_view || (server.struck && may_hold_slots)) found.push_back(server.process);
  }
  return found;
}

const char* Audit::bar_to_loss(bool lasting) const {
  const std::vector<const Process*> struck = suspects();
  if (lasting && std::ranges::all_of(struck, &Process::is_running)) return "every holder of slots is running";
  if (partitioned_) return nullptr;
  if (struck.empty()) return "no server had failed";
  const auto was_struck = [&](const std::string& name) { return servers_.at(name).struck; };
  if (!harmed_ && !std::ranges::all_of(served_.names, was_struck)) return "only some servers were drained";
  if (std::ranges::count(served_.copies, tables::Placement::kNobody) > 0) return nullptr;
  if (struck.size() == 1) return "there were two copies, and one server had failed";
  const auto is_on_that_host = [&](const Process* process) { return process->host() == struck[0]->host(); };
  const bool spans_hosts = !std::ranges::all_of(
      served_.names, is_on_that_host, [&](const std::string& name) { return servers_.at(name).process; });
  if (spans_hosts && std::ranges::all_of(struck, is_on_that_host))
    return "there were two copies, and one host of several had failed";
  return nullptr;
}

void Audit::see_log(const std::string& line) {
  world_.scheduler.narrate("the directory logs: " + line);
  if (mentions(line, "internal check") || mentions(line, "a peer sent")) violate("an actor crashed: " + line);
  if (!harmed_ && line.starts_with("warning"))
    violate("nothing had failed, and the directory logged " + line);
}

void Audit::see_error_exit(const Process& process, const Error& error) {
  // A newcomer that cannot reach the others is sent away.
  if (harmed_ && mentions(error.cause(), "turned this server away"))
    return note("servers_turned_away", process.name() + ": " + error.cause());
  violate(process.name() + " crashed: " + error.cause());
}

void Audit::check_read(const TensorSpec& spec, std::uint64_t step, std::uint32_t lane,
                       std::span<const float> values) {
  count("reads");
  std::uint64_t hash = 0;
  // A zero may have either sign.
  for (const float value : values) hash = scatter(hash + std::bit_cast<std::uint32_t>(value + 0.0F));
  const Reads::key_type key{spec.name, step, lane};
  reads_[key] = hash;
  if (reference_ != nullptr && reference_->at(key) != hash)
    violate(fmt::format("step {} of {} differs from the undisturbed run's", step, spec.name));
  raise_floor(spec.name, step - std::min<std::uint64_t>(step, spec.staleness));
}

void Audit::check_counter(const std::string& counter, std::uint64_t floor, std::span<const float> pairs) {
  count("counter_checks");
  for (std::size_t i = 0; i + 1 < pairs.size() && violation().empty(); i += 2) {
    const float pushes = pairs[i];
    if (pushes < static_cast<float>(floor)) {
      violate(fmt::format("{} has had {} pushes, and {} were acknowledged", counter, pushes, floor));
    } else if (pushes > static_cast<float>(pushes_begun_[counter])) {
      violate(fmt::format("{} has had {} pushes, and {} were made", counter, pushes, pushes_begun_[counter]));
    } else if (pairs[i + 1] != pushes * (pushes + 1) / 2) {
      violate(fmt::format("{} has missed a push, or had one twice", counter));
    }
  }
}

void Audit::check_step(const TensorSpec& spec, std::uint64_t floor, std::uint64_t step) {
  if (step < floor) violate(fmt::format("{} went back from step {} to {}", spec.name, floor, step));
}

void Audit::check_error(const std::string& call, const Status& status) {
  note("calls_failed", fmt::format("{} fails: {}", call, status.text));
  if (status.code == Status::Code::kLost ? rows_were_lost_
                                         : disk_was_full_ && mentions(status.text, "No space left"))
    return;
  violate(fmt::format("{} failed: {}", call, status.text));
}

void Audit::raise_floor(const std::string& name, std::uint64_t count) {
  std::uint64_t& floor = floors_[name];
  if (count <= floor) return;
  floor = count;
  stirred_at_ = world_.scheduler.now();
}

void Audit::end_save() {
  note("saves", "the save is done");
  saved_floors_ = floors_being_saved_;
}

void Audit::see_restore() {
  note("restores", "the tensors are restored");
  floors_ = saved_floors_;
  stirred_at_ = world_.scheduler.now();
}

Moment Audit::calm_at() const { return struck_at_ + kTimeToCalm; }

bool Audit::has_failed() {
  const Moment now = world_.scheduler.now();
  if (rows_are_lost_ && now > calm_at()) {
    rows_are_lost_ = false;
    count("lasting_losses");
    if (const char* bar = bar_to_loss(true)) violate(fmt::format("rows stay lost, though {}", bar));
  }
  if (now - stirred_at_ > kLongestStandstill) violate("the clients hang");
  if (now.time_since_epoch() > kLongestRun) violate("the cluster goes round in circles");
  return !violation().empty();
}

}  // namespace lockstep::sim::servers
