#pragma once

#include "actors/supervisor.h"
#include "transport/messages/children.capnp.h"

// The messages of children.capnp, on a supervisor's channel.
namespace lockstep::child {

struct Handlers {
  std::function<void(const Report&)> on_report;  // What cannot be read comes as Failed.
  std::function<void(const ChildExit&)> on_exit;
};

// Starts `lockstep child`. `label` is only for process lists.
std::unique_ptr<Child> start(Supervisor& supervisor, const Role& role, const std::string& label,
                             Handlers handlers, int extra_descriptor = -1);
void send(Child& child, const Order& order);

// The child's end.

Role read_role();
// Safe from any thread.
void report(const Report& report);
// `on_order` is called for as long as the result lives.
[[nodiscard]] std::shared_ptr<void> take_orders(EventLoop& loop, std::function<void(Order)> on_order);

}  // namespace lockstep::child
