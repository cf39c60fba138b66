#include "transport/messages/child_messages.h"

#include <array>

#include "transport/messages/codec.h"

namespace lockstep::child {
namespace {

constexpr std::array<const char*, std::variant_size_v<Role>> kRoleNames{"check", "drive", "probe", "read",
                                                                        "work"};

Report report_in(const Bytes& frame) {
  try {
    return unpack<Report>(frame);
  } catch (const Error& error) {
    return Failed{error};
  }
}

}  // namespace

std::unique_ptr<Child> start(Supervisor& supervisor, const Role& role, const std::string& label,
                             Handlers handlers, int extra_descriptor) {
  return supervisor.start(
      {{"child", kRoleNames.at(role.index()), label}, std::string(pack(role).text()), "", extra_descriptor},
      {std::move(handlers.on_exit),
       [on_report = std::move(handlers.on_report)](const Bytes& frame) { on_report(report_in(frame)); }});
}

void send(Child& child, const Order& order) { child.send(pack(order)); }

Role read_role() {
  if (!has_channel_to_parent()) throw bad_input({}, "only Lockstep itself starts this command");
  return unpack<Role>(storage::real_files().map(ChildProcess::kInputPath));
}

void report(const Report& report) { send_to_parent(pack(report)); }

std::shared_ptr<void> take_orders(EventLoop& loop, std::function<void(Order)> on_order) {
  return receive_from_parent(
      loop, [on_order = std::move(on_order)](const Bytes& frame) { on_order(unpack<Order>(frame)); });
}

}  // namespace lockstep::child
