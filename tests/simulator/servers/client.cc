#include "tests/simulator/servers/client.h"

namespace lockstep::sim::servers {

Client::Client(World& world, Process& process, const Scenario& scenario, Audit& audit)
    : process_(process), dice_(world.scheduler.dice()), scenario_(scenario), audit_(audit) {
  Network& control = world.fabric.attach(process);
  rpc_ = std::make_shared<RpcClient>(
      process, [this](const Crashed& crashed) { audit_.see_error_exit(process_, crashed.error); }, control,
      world.fabric.attach(process), kDirectoryAddress, static_cast<Listener&>(*this));
  rpc_->tell(RpcClient::Open{});
}

void Client::ask(Change change, Task then) {
  start(std::make_shared<Call>(Call{std::move(change)}),
        {[then = std::move(then)](const Call& /*call*/) { then(); }});
}

void Client::measure(const TensorSpec& spec, std::function<void(std::uint64_t)> then) {
  access(spec, {.kind = Access::Kind::kMeasure}, {}, {},
         {[this, spec, floor = audit_.floor_of(spec.name), then = std::move(then)](const Call& call) {
           audit_.check_step(spec, floor, call.step);
           then(call.step);
         }});
}

void Client::pull(const TensorSpec& spec, const Ids& ids, std::optional<std::uint64_t> step,
                  std::function<void(std::vector<float>)> then, Task if_over) {
  const auto deliver = [floats = spec.width * (spec.dense ? 1 : ids.size()),
                        then = std::move(then)](const Call& call) {
    std::vector<float> values(floats);
    if (floats > 0) assemble(call, values);
    then(std::move(values));
  };
  access(spec, {.kind = Access::Kind::kPull, .at_step = step.has_value(), .step = step.value_or(0)}, ids, {},
         {deliver, std::move(if_over)});
}

void Client::push(const TensorSpec& spec, const Ids& ids, const std::vector<float>& gradient, Access turn,
                  Task then) {
  turn.kind = Access::Kind::kPush;
  // It differs by step and by lane, so a server that took another push's would drift.
  turn.rate = spec.rate / static_cast<double>(1 + (turn.step + turn.lane) % 3);
  access(spec, turn, ids, gradient, {[then = std::move(then)](const Call& /*call*/) { then(); }});
}

void Client::assign(const TensorSpec& spec, const Ids& ids, Task then) {
  access(spec, {.kind = Access::Kind::kAssign}, ids, std::vector<float>(ids.size() * spec.width, 1),
         {[then = std::move(then)](const Call& /*call*/) { then(); }});
}

void Client::list(const TensorSpec& spec, std::function<void(const Ids&)> then) {
  access(spec, {.kind = Access::Kind::kList}, {}, {},
         {[then = std::move(then)](const Call& call) { then(listed_ids(call)); }});
}

void Client::access(const TensorSpec& spec, const Access& access, const Ids& ids,
                    const std::vector<float>& gradient, Waiter waiter) {
  const auto* tensor = routing_->find(spec.name);
  if (tensor == nullptr) return audit_.violate(spec.name + " is gone, and nobody dropped it");
  if (!routing_->view.loss.empty())
    return fail("a call on " + spec.name, {Status::Code::kLost, routing_->view.loss});
  start(make_call(routing_, *tensor, access, ids, gradient), std::move(waiter));
}

void Client::start(const std::shared_ptr<Call>& call, Waiter waiter) {
  waiters_[call.get()] = std::move(waiter);
  rpc_->tell(RpcClient::Start{call});
}

void Client::fail(const std::string& call, const Status& status) {
  audit_.check_error(call + " by " + process_.name(), status);
  process_.post([this, status] { on_error(status); });
}

void Client::on_routing(std::shared_ptr<const Routing> routing) {
  routing_ = std::move(routing);
  process_.post([this] { on_view(); });
}

void Client::on_done(const std::shared_ptr<Call>& call, const Status& status) {
  Waiter waiter = std::move(waiters_.at(call.get()));
  waiters_.erase(call.get());
  if (status.code == Status::Code::kBadInput && waiter.if_over)
    return process_.post(std::move(waiter.if_over));
  if (is_error(status)) return fail(call->title(), status);
  process_.post([call, then = std::move(waiter.then)] { then(*call); });
}

}  // namespace lockstep::sim::servers
