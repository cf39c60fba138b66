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
constexpr std::size_t kFailuresKept = 64;

}  // namespace

std::shared_ptr<Session> Session::open(Settings settings, const tls::Token& token) {
  sockets::SocketAddress::parse(settings.directory);
  // The child of a fork has none of its threads, so it can only leave it be.
  std::shared_ptr<Session> session(new Session(std::move(settings), token), [](Session* doomed) {
    if (doomed->process_ == getpid()) delete doomed;
  });
  Lock held = session->lock();
  session->await(held, nullptr, kGreetingTime, [&] { return session->shared_.greeted; });
  return session;
}

Session::Session(Settings settings, const tls::Token& token)
    : settings_(std::move(settings)), process_(getpid()), thread_([this, token] { run(token); }) {}

Session::~Session() {
  settings_.while_waiting = nullptr;
  try {
    close();
  } catch (...) {
    log_line("warning: " + current_error().cause());
  }
}

void Session::run(const tls::Token& token) {
  pthread_setname_np(pthread_self(), "lockstep");
  try {
    const std::unique_ptr<Network> control = make_network(loop_, token, {.for_tensors = false});
    const std::unique_ptr<Network> network = make_network(loop_, token, {.linger = kLinger});
    const auto client = std::make_shared<RpcClient>(
        loop_, [this](const Crashed& crashed) { end(status_of(crashed.error)); }, *control, *network,
        settings_.directory, static_cast<Listener&>(*this));
    start_ = client->address<RpcClient::Start>();
    cancel_ = client->address<RpcClient::Cancel>();
    client->tell(RpcClient::Open{});
    loop_.run();
    client->say_goodbye();
  } catch (...) {
    end(current_status());
  }
}

void Session::end(const Status& why) {
  loop_.post([this] { loop_.stop(); });
  const std::scoped_lock held(shared_.mutex);
  if (!is_error(shared_.ended)) shared_.ended = why;
  shared_.changed.notify_all();
}

void Session::on_routing(std::shared_ptr<const Routing> routing) {
  const std::scoped_lock held(shared_.mutex);
  shared_.routing = std::move(routing);
}

void Session::on_progress(bool moving, bool saving) {
  const std::scoped_lock held(shared_.mutex);
  shared_.moves += moving ? 1 : 0;
  shared_.saves += saving ? 1 : 0;
  if (!std::exchange(shared_.greeted, true)) shared_.changed.notify_all();
}

void Session::on_holdup(std::string holdup) {
  const std::scoped_lock held(shared_.mutex);
  shared_.holdup = std::move(holdup);
}

void Session::on_news(Call& call, std::string news) {
  const std::scoped_lock held(shared_.mutex);
  call.news = std::move(news);
}

void Session::on_done(const std::shared_ptr<Call>& call, const Status& status) {
  {
    const std::scoped_lock held(shared_.mutex);
    call->status = status;
    call->done = true;
    if (shared_.pushes.erase(call) > 0) {
      shared_.push_floats -= call->floats();
      std::erase_if(shared_.failed_pushes, [](const std::shared_ptr<Call>& failed) { return failed->heard; });
      if (is_error(status) && shared_.failed_pushes.size() < kFailuresKept)
        shared_.failed_pushes.push_back(call);
    }
  }
  shared_.changed.notify_all();
}

void Session::close() {
  if (process_ != getpid()) return;
  const auto stop = [this] {
    end({Status::Code::kBadInput, "the client is closed"});
    std::call_once(joined_, [this] { thread_.join(); });
  };
  try {
    Lock held = lock();
    const bool ended = is_error(shared_.ended);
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
        {Status::Code::kBadInput, "a client cannot be used after a fork; connect again in this process"});
  return Lock(shared_.mutex);
}

void Session::await(Lock& held, const Call* call, Duration limit, const std::function<bool()>& ready) {
  const bool is_change = call != nullptr && std::holds_alternative<Change>(call->body);
  const auto progress = [&] { return shared_.moves + (is_change ? shared_.saves : 0); };
  std::uint64_t seen = progress();
  // Time is counted in slices, so that being suspended uses up only one.
  for (Duration waited{}; !ready();) {
    if (is_error(shared_.ended)) throw StatusError(shared_.ended);
    if (std::exchange(seen, progress()) != progress()) waited = {};
    if (waited >= limit) break;
    const Duration slice = std::min(kWaitingSlice, limit - waited);
    if (shared_.changed.wait_for(held, slice, [&] { return ready() || is_error(shared_.ended); })) continue;
    waited += slice;
    if (!settings_.while_waiting) continue;
    held.unlock();
    settings_.while_waiting();
    held.lock();
  }
  if (ready()) return;
  std::string cause = shared_.holdup;
  if (cause.empty() && call != nullptr) cause = call->news;
  if (cause.empty())
    cause = call != nullptr ? "no answer came" : "no answer came from " + settings_.directory;
  throw StatusError({Status::Code::kTimeout,
                     call == nullptr
                         ? cause
                         : fmt::format("waited {} s for {}: {}", seconds(limit), call->title(), cause)});
}

std::shared_ptr<const Routing> Session::routing() {
  const Lock held = lock();
  if (is_error(shared_.ended)) throw StatusError(shared_.ended);
  return shared_.routing;
}

void Session::start(const std::shared_ptr<Call>& call) {
  Lock held = lock();
  if (is_error(shared_.ended)) throw StatusError(shared_.ended);
  if (call->is(Access::Kind::kPush)) {
    const auto has_room = [&] {
      return shared_.pushes.size() < kMostPushes && shared_.push_floats < kMostPushFloats;
    };
    if (!has_room()) {
      const std::shared_ptr<Call> earlier = *shared_.pushes.begin();
      await(held, earlier.get(), settings_.timeout, has_room);
    }
    shared_.pushes.insert(call);
    shared_.push_floats += call->floats();
  }
  held.unlock();
  start_({call});
}

bool Session::is_done(const Call& call) {
  const Lock held = lock();
  return call.done || is_error(shared_.ended);
}

void Session::wait(Call& call) {
  Lock held = lock();
  constexpr std::size_t kShortFloats = 2048;  // Sleeping would add much to the time of so short a call.
  const Duration polling = call.floats() <= kShortFloats ? Duration(kLinger) : Duration();
  for (const Moment end = loop_.now() + polling; !call.done && loop_.now() < end; held.lock()) {
    held.unlock();
    std::this_thread::yield();
  }
  await(held, &call, settings_.timeout, [&] { return call.done; });
  call.heard = true;
  if (is_error(call.status)) throw StatusError(call.status);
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
  std::erase_if(shared_.failed_pushes,
                [](const std::shared_ptr<Call>& call) { return call->status.code == Status::Code::kLost; });
}

void Session::flush() {
  Lock held = lock();
  for (const std::shared_ptr<Call>& call : std::set(shared_.pushes))
    await(held, call.get(), settings_.timeout, [&] { return call->done; });
  for (const std::shared_ptr<Call>& call : std::exchange(shared_.failed_pushes, {})) {
    if (!std::exchange(call->heard, true))
      throw StatusError({call->status.code, fmt::format("{} failed: {}", call->title(), call->status.text)});
  }
}

}  // namespace lockstep::servers
