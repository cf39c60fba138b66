#include "api/kv/rpc_client.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::servers {
namespace {

Status too_old() { return {Fault::kFailure, "a push could not be delivered for an hour, and was given up"}; }

}  // namespace

RpcClient::RpcClient(Runtime& runtime, Address<Crashed> supervisor, Network& control, Network& network,
                     std::string directory, Listener& listener)
    : Actor(runtime, std::move(supervisor)),
      control_(control),
      network_(network),
      address_(std::move(directory)),
      listener_(listener),
      client_(runtime.random()),
      routing_(std::make_shared<Routing>(View{})) {}

void RpcClient::on(Open /*open*/) {
  control_.deliver_to(
      [deliver = address<FromDirectory>()](NetworkEvent event) { deliver({std::move(event)}); });
  network_.deliver_to(address<NetworkEvent>());
  on(Tick{});
}

void RpcClient::on(Tick /*tick*/) {
  after(kTick, Tick{});
  mend_links();
  if (directory_ == 0) return dial();
  if (++silence_ > kSilentTicks) return lose_directory("it has fallen silent");
  send(control_, directory_, Pulse{});
}

void RpcClient::dial() {
  silence_ = 0;
  directory_ = control_.connect(address_);
  send(control_, directory_, Greet{client_});
  for (const auto& [id, errand] : for_directory_) ask_directory(id, errand);
}

void RpcClient::lose_directory(const std::string& cause, bool refused) {
  control_.close(std::exchange(directory_, 0));
  const std::string text = fmt::format("cannot reach the coordinator at {}: {}", address_, cause);
  if (refused) throw bad_input({}, text);
  listener_.on_holdup(text);
}

void RpcClient::on(FromDirectory from) {
  if (std::visit([](const auto& typed) { return typed.peer; }, from.event) != directory_) return;
  if (const auto* gone = std::get_if<Disconnected>(&from.event))
    return lose_directory(gone->cause, gone->refusal.has_value());
  silence_ = 0;
  Message& message = std::get<Received>(from.event).message;
  if (auto* reply = std::get_if<message::Reply>(&message)) {
    // Only a server answers a greeting.
    if (reply->id == 0) throw bad_input({}, address_ + " is not the address of a coordinator");
    return hear(reply->id, std::nullopt, unpacked<Answer>(reply->body), reply->portions);
  }
  const auto* request = std::get_if<message::Request>(&message);
  if (request == nullptr || !dispatch<Pulse, View, Add, Drop, Leave>(
                                *request, [&](auto&& body) { take(std::forward<decltype(body)>(body)); }))
    throw bad_input({}, address_ + " is not the address of a coordinator");
}

void RpcClient::take(const Leave& leave) {
  throw failure("the coordinator turned this client away: " + leave.cause);
}

void RpcClient::take(const Pulse& pulse) {
  listener_.on_holdup(pulse.note.empty() ? broken_link_ : pulse.note);
  listener_.on_progress(pulse.moving, pulse.saving);
}

void RpcClient::route_by(View view) {
  routing_ = std::make_shared<Routing>(std::move(view));
  listener_.on_routing(routing_);
}

void RpcClient::take(const Add& add) {
  check_spec(add.tensor.spec);
  View view = routing_->view;
  view.tensors.push_back(add.tensor);
  route_by(std::move(view));
}

void RpcClient::take(const Drop& drop) {
  View view = routing_->view;
  std::erase_if(view.tensors, [&](const Listed& each) { return each.id == drop.tensor; });
  route_by(std::move(view));
  for (auto next = for_servers_.begin(); next != for_servers_.end();) {
    if (const auto entry = next++; entry->second.call->tensor->id == drop.tensor)
      dispatch_to_servers(std::move(for_servers_.extract(entry).mapped()));  // It finds the tensor gone.
  }
}

void RpcClient::take(View view) {
  for (const Listed& listed : view.tensors) check_spec(listed.spec);
  route_by(std::move(view));
  std::map<std::string, PeerId> links;
  for (const std::string& address : routing_->view.addresses) {
    const auto known = links_.extract(address);
    links[address] = known && known.mapped() != 0 ? known.mapped() : network_.connect(address);
  }
  for (const auto& [address, peer] : std::exchange(links_, std::move(links))) network_.close(peer);
  broken_link_.clear();
  for (auto& [id, errand] : std::exchange(for_servers_, {})) dispatch_to_servers(std::move(errand));
}

void RpcClient::on(const Start& start) {
  Errand errand{start.call, ++last_id_, runtime().now()};
  if (std::holds_alternative<Access>(start.call->body)) return dispatch_to_servers(std::move(errand));
  ask_directory(errand.number, errand);
  for_directory_.emplace(errand.number, std::move(errand));
}

void RpcClient::ask_directory(std::uint64_t id, const Errand& errand) {
  const Call& call = *errand.call;
  if (const auto* barrier = std::get_if<Barrier>(&call.body)) return send(control_, directory_, *barrier, id);
  Change change = std::get<Change>(call.body);
  change.number = errand.number;
  send(control_, directory_, change, id, std::vector(call.floats() > 0 ? 1 : 0, call.whole));
}

void RpcClient::dispatch_to_servers(Errand errand) {
  Call& call = *errand.call;
  const Listed* listed = routing_->find(call.tensor->spec.name);
  if (listed == nullptr || listed->id != call.tensor->id)
    return conclude(errand, {Fault::kLost, call.tensor->spec.title() + " was dropped or loaded meanwhile"});
  errand.missing.clear();
  if (!routing_->view.loss.empty()) {
    // If the lost server returns, its step will want this lane again.
    if (errand.delivered) return static_cast<void>(for_servers_.emplace(++last_id_, std::move(errand)));
    return conclude(errand, {Fault::kLost, routing_->view.loss});
  }
  if (call.routing != routing_) cut_again(call, routing_);
  call.results.assign(call.parts.size(), {});
  call.step = UINT64_MAX;
  call.rows = 0;
  for (std::size_t rank = 0; rank < call.parts.size(); ++rank) {
    if (call.parts[rank]) errand.missing.insert(rank);
  }
  if (errand.missing.empty() || is_too_old(errand))
    return conclude(errand, errand.missing.empty() ? Status() : too_old());
  for (const std::size_t rank : errand.missing) ask_server(last_id_ + 1, errand, rank);
  for_servers_.emplace(++last_id_, std::move(errand));
}

bool RpcClient::is_too_old(const Errand& errand) const {
  return errand.call->is(Access::Kind::kPush) && !errand.call->tensor->spec.stepped() &&
         runtime().now() - errand.started_at > kLongestRetry;
}

void RpcClient::ask_server(std::uint64_t id, const Errand& errand, std::size_t rank) {
  Access access = std::get<Access>(errand.call->body);
  access.client = client_;
  access.number = errand.number;
  send(network_, links_.at(routing_->view.addresses[rank]), access, id,
       {errand.call->parts[rank].value_or(ParameterSlice())});
}

void RpcClient::mend_links() {
  for (std::size_t rank = 0; rank < routing_->view.addresses.size(); ++rank) {
    PeerId& link = links_.at(routing_->view.addresses[rank]);
    if (link != 0) continue;
    link = network_.connect(routing_->view.addresses[rank]);
    for (auto entry = for_servers_.begin(); entry != for_servers_.end();) {
      auto& [id, errand] = *entry;
      if (is_too_old(errand)) {
        conclude(errand, too_old());
        entry = for_servers_.erase(entry);
        continue;
      }
      if (errand.missing.contains(rank)) ask_server(id, errand, rank);
      ++entry;
    }
  }
}

void RpcClient::on(NetworkEvent event) {
  const PeerId peer = std::visit([](const auto& typed) { return typed.peer; }, event);
  const std::vector<std::string>& addresses = routing_->view.addresses;
  const auto address =
      std::ranges::find(addresses, peer, [&](const std::string& each) { return links_.at(each); });
  if (address == addresses.end()) return;
  const auto rank = static_cast<std::size_t>(address - addresses.begin());
  if (const auto* gone = std::get_if<Disconnected>(&event)) {
    links_[*address] = 0;
    broken_link_ =
        fmt::format("cannot reach server {} at {}: {}", routing_->view.names[rank], *address, gone->cause);
    return;
  }
  auto* reply = std::get_if<message::Reply>(&std::get<Received>(event).message);
  if (reply == nullptr) throw failure("a server sent something that is no answer");
  broken_link_.clear();
  hear(reply->id, rank, unpacked<Answer>(reply->body), reply->portions);
}

void RpcClient::hear(std::uint64_t id, std::optional<std::size_t> rank, const Answer& said,
                     std::vector<ParameterSlice>& portions) {
  Errands& errands = rank ? for_servers_ : for_directory_;
  const auto found = errands.find(id);
  if (found == errands.end()) return;
  Errand& errand = found->second;
  const std::shared_ptr<Call> call = errand.call;
  if (!said.waiting.empty()) return listener_.on_news(*call, said.waiting);
  if (rank && errand.missing.erase(*rank) == 0) return;
  if (!rank || said.trouble) {
    if (rank) withdraw(id, errand);
    conclude(errand, said.trouble);
    return static_cast<void>(errands.erase(found));
  }
  if (!portions.empty()) call->results[*rank] = std::move(portions[0]);
  call->step = std::min(call->step, said.step);
  call->rows += said.rows;
  if (!errand.missing.empty()) return;
  const bool stepped = call->tensor->spec.stepped();
  const TensorId tensor = call->tensor->id;
  conclude(errand);
  if (!stepped || !call->is(Access::Kind::kPush)) errands.erase(found);
  if (!stepped) return;
  std::erase_if(errands, [&](const auto& entry) {
    const auto& access = std::get<Access>(entry.second.call->body);
    return entry.second.delivered && access.tensor == tensor && access.step < said.step;
  });
}

void RpcClient::on(const Cancel& cancel) {
  for (Errands* errands : {&for_servers_, &for_directory_}) {
    const auto found =
        std::ranges::find(*errands, cancel.call, [](const auto& entry) { return entry.second.call; });
    if (found == errands->end()) continue;
    withdraw(found->first, found->second);
    errands->erase(found);
  }
}

void RpcClient::withdraw(std::uint64_t id, const Errand& errand) {
  if (!std::holds_alternative<Access>(errand.call->body))
    return send(control_, directory_, Withdraw{client_}, id);
  for (const std::size_t rank : errand.missing)
    send(network_, links_.at(routing_->view.addresses[rank]), Withdraw{client_}, id);
}

void RpcClient::conclude(Errand& errand, const Status& trouble) {
  if (!std::exchange(errand.delivered, true)) listener_.on_done(errand.call, trouble);
}

void RpcClient::say_farewell() {
  const auto is_unfinished = [](const auto& entry) {
    return entry.second.call->is(Access::Kind::kPush) && !entry.second.missing.empty();
  };
  if (std::ranges::any_of(for_servers_, is_unfinished)) return;
  send(control_, directory_, Farewell{client_});
  for (const auto& [address, peer] : links_) send(network_, peer, Farewell{client_});
}

}  // namespace lockstep::servers
