#include "api/kv/session.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "transport/sockets/socket_address.h"
#include "transport/tls_network.h"

namespace lockstep::servers {
namespace {

constexpr Duration kGreetingTime = std::chrono::seconds(5);
constexpr Duration kWaitingSlice = std::chrono::milliseconds(100);
// On their way at once.
constexpr std::size_t kMostPushes = 1024;
constexpr std::size_t kMostPushFloats = std::size_t{1} << 26;

}  // namespace

std::shared_ptr<Session> Session::open(Settings settings, const Token& token) {
  SocketAddress::parse(settings.directory);
  // The child of a fork has none of its threads, so it can only leave it be.
  std::shared_ptr<Session> session(new Session(std::move(settings), token), [](Session* doomed) {
    if (doomed->process_ == getpid()) delete doomed;
  });
  Lock held = session->lock();
  session->await(held, nullptr, kGreetingTime, [&] { return session->desk_.greeted; });
  return session;
}

Session::Session(Settings settings, const Token& token)
    : settings_(std::move(settings)), process_(getpid()), thread_([this, token] { run(token); }) {}

Session::~Session() {
  settings_.while_waiting = nullptr;
  try {
    close();
  } catch (...) {
    log_line("warning: " + current_error().cause());
  }
}

void Session::run(const Token& token) {
  pthread_setname_np(pthread_self(), "lockstep");
  try {
    const std::unique_ptr<Network> control = make_network(loop_, token, {.for_tensors = false});
    const std::unique_ptr<Network> network = make_network(loop_, token, {.linger = kLinger});
    const auto courier = std::make_shared<RpcClient>(
        loop_, [this](const Crashed& crashed) { end(trouble_from(crashed.error)); }, *control, *network,
        settings_.directory, desk_);
    start_ = courier->address<RpcClient::Start>();
    cancel_ = courier->address<RpcClient::Cancel>();
    courier->tell(RpcClient::Open{});
    loop_.run();
    courier->say_farewell();
  } catch (...) {
    end(current_trouble());
  }
}

void Session::end(const Status& why) {
  loop_.post([this] { loop_.stop(); });
  const std::scoped_lock held(desk_.mutex);
  if (!desk_.ended) desk_.ended = why;
  desk_.changed.notify_all();
}

void Session::close() {
  if (process_ != getpid()) return;
  const auto stop = [this] {
    end({Fault::kBadInput, "the client is closed"});
    std::call_once(joined_, [this] { thread_.join(); });
  };
  try {
    Lock held = lock();
    const bool ended = static_cast<bool>(desk_.ended);
    held.unlock();
    if (!ended) flush();
  } catch (...) {
    stop();
    throw;
  }
  stop();
}

Session::Lock Session::lock() {
  if (process_ != getpid())
    throw StatusError(
        {Fault::kBadInput, "a client cannot be used after a fork; connect again in this process"});
  return Lock(desk_.mutex);
}

void Session::await(Lock& held, const Call* call, Duration limit, const std::function<bool()>& ready) {
  const bool is_change = call != nullptr && std::holds_alternative<Change>(call->body);
  const auto progress = [&] { return desk_.moves + (is_change ? desk_.saves : 0); };
  std::uint64_t seen = progress();
  // Time is counted in slices, so that being suspended uses up only one.
  for (Duration waited{}; !ready();) {
    if (desk_.ended) throw StatusError(desk_.ended);
    if (std::exchange(seen, progress()) != progress()) waited = {};
    if (waited >= limit) break;
    const Duration slice = std::min(kWaitingSlice, limit - waited);
    if (desk_.changed.wait_for(held, slice, [&] { return ready() || desk_.ended; })) continue;
    waited += slice;
    if (!settings_.while_waiting) continue;
    held.unlock();
    settings_.while_waiting();
    held.lock();
  }
  if (ready()) return;
  std::string cause = desk_.holdup;
  if (cause.empty() && call != nullptr) cause = call->news;
  if (cause.empty())
    cause = call != nullptr ? "no answer came" : "no answer came from " + settings_.directory;
  throw StatusError({Fault::kUnreachable,
                     call == nullptr
                         ? cause
                         : fmt::format("waited {} s for {}: {}", seconds(limit), call->title(), cause)});
}

std::shared_ptr<const Routing> Session::routing() {
  const Lock held = lock();
  if (desk_.ended) throw StatusError(desk_.ended);
  return desk_.routing;
}

void Session::start(const std::shared_ptr<Call>& call) {
  Lock held = lock();
  if (desk_.ended) throw StatusError(desk_.ended);
  if (call->is(Access::Kind::kPush)) {
    const auto has_room = [&] {
      return desk_.pushes.size() < kMostPushes && desk_.push_floats < kMostPushFloats;
    };
    if (!has_room()) {
      const std::shared_ptr<Call> earlier = *desk_.pushes.begin();
      await(held, earlier.get(), settings_.timeout, has_room);
    }
    desk_.pushes.insert(call);
    desk_.push_floats += call->floats();
  }
  held.unlock();
  start_({call});
}

bool Session::is_done(const Call& call) {
  const Lock held = lock();
  return call.done || desk_.ended;
}

void Session::wait(Call& call) {
  Lock held = lock();
  for (const Moment end = loop_.now() + kLinger; !call.done && loop_.now() < end; held.lock()) {
    held.unlock();
    std::this_thread::yield();
  }
  await(held, &call, settings_.timeout, [&] { return call.done; });
  call.heard = true;
  if (call.trouble) throw StatusError(call.trouble);
}

void Session::cancel(const std::shared_ptr<Call>& call) {
  if (process_ == getpid() && !call->is(Access::Kind::kPush) && !is_done(*call)) cancel_({call});
}

void Session::perform(const std::shared_ptr<Call>& call) {
  start(call);
  try {
    wait(*call);
  } catch (...) {
    cancel(call);
    throw;
  }
}

void Session::forget_lost_pushes() {
  const Lock held = lock();
  std::erase_if(desk_.failed_pushes,
                [](const std::shared_ptr<Call>& call) { return call->trouble.fault == Fault::kLost; });
}

void Session::flush() {
  Lock held = lock();
  for (const std::shared_ptr<Call>& call : std::set(desk_.pushes))
    await(held, call.get(), settings_.timeout, [&] { return call->done; });
  for (const std::shared_ptr<Call>& call : std::exchange(desk_.failed_pushes, {})) {
    if (!std::exchange(call->heard, true))
      throw StatusError(
          {call->trouble.fault, fmt::format("{} failed: {}", call->title(), call->trouble.text)});
  }
}

}  // namespace lockstep::servers
