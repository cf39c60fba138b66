// Two processes stream messages to this one, and one of them is killed at a random moment, over and over.
// After each kill the other must go on. Between rounds, a third is killed while it connects.
// Usage: kill_loop [KILLS]
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <random>

#include "base/log.h"
#include "tests/transport/child.h"
#include "transport/tls_network.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kWindow = 64;  // Messages that a sender keeps in flight.
constexpr Duration kPatience = 10s;

// From 8 bytes to 4 MiB. Most go through the shared-memory queue, which is what a kill can block.
std::size_t ids_in(std::uint64_t step) {
  constexpr std::size_t kMost = std::size_t{1} << 19;
  return step % kWindow == 0 ? kMost : std::size_t{1} << (scatter(step) % 14);
}

void deliver_on_loop(EventLoop& loop, Network& network, const Address<NetworkEvent>& handler) {
  network.deliver_to([&loop, handler](NetworkEvent event) {
    loop.post([handler, event = std::move(event)] { handler(event); });
  });
}

// With UCX_TLS=tcp, that measures UCX's TCP. With UCX_TLS=none, all stays on TLS.
NetworkOptions options() { return {.trusted = true, .ucx_after_parts = 0}; }

void run_sender(const std::string& address) {
  EventLoop loop;
  const auto network = make_network(loop, tls::Token::from_file("/dev/stdin"), options());
  const auto ids = Array<std::uint64_t>::allocate(ids_in(0));
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = i;
  PeerId receiver = 0;
  std::uint64_t step = 0;
  const auto send_next = [&] {
    network->send(receiver, message::Pull{.step = step, .ids = {ids.slice(0, ids_in(step))}});
    ++step;
  };
  deliver_on_loop(loop, *network, [&](const NetworkEvent& event) {
    std::holds_alternative<Received>(event) ? send_next() : loop.stop();
  });
  receiver = network->connect(address);
  while (step < kWindow) send_next();
  loop.run();
}

class Receiver {
 public:
  Receiver() {
    deliver_on_loop(loop_, *network_, [this](const NetworkEvent& event) {
      std::visit([this](const auto& body) { on(body); }, event);
      if (goal_ && goal_()) loop_.stop();
    });
    address_ = network_->listen("127.0.0.1:0");
  }

  // Whether the dead sender was reported and the other went on.
  bool survives_kill(Duration delay, bool kill_older) {
    while (senders_.size() < 2) add_sender();
    run_until([] { return false; }, delay);
    const auto victim = std::next(senders_.begin(), kill_older ? 0 : 1);
    const PeerId dead = victim->first;
    const Moment killed = loop_.now();
    victim->second.process->signal(SIGKILL);
    bool survived = run_until([&] { return !senders_.contains(dead); }, kPatience) && senders_.size() == 1;
    notice_times.push_back(loop_.now() - killed);
    if (survived) {
      const PeerId other = senders_.begin()->first;
      const std::uint64_t target = senders_.at(other).received + 3 * kWindow;
      survived = run_until([&] { return senders_.contains(other) && senders_.at(other).received >= target; },
                           kPatience);
    }
    if (!survived) {
      for (const auto& [peer, sender] : std::exchange(senders_, {})) network_->close(peer);
    }
    return survived;
  }

  // Kills a third process at a random point of connecting, which must harm nobody.
  void kill_newcomer(double fraction) {
    const testing::Child newcomer({"/proc/self/exe", "send", address_}, tls::Token::generate());
    run_until([] { return false; }, std::chrono::duration_cast<Duration>(start_time_ * fraction));
  }

  std::vector<Duration> notice_times;
  std::uint64_t bytes = 0;

 private:
  struct Sender {
    std::unique_ptr<testing::Child> process;
    std::uint64_t received = 0;
  };

  void add_sender() {
    const Moment start = loop_.now();
    starting_ = std::make_unique<testing::Child>(std::vector<std::string>{"/proc/self/exe", "send", address_},
                                                 token_);
    if (!run_until([this] { return !starting_; }, kPatience)) throw failure("a sender did not start");
    start_time_ = loop_.now() - start;
  }

  void on(const Received& received) {
    const auto& pull = std::get<message::Pull>(received.message);
    if (pull.step == 0) senders_[received.peer].process = std::move(starting_);
    const auto sender = senders_.find(received.peer);
    if (sender == senders_.end()) return;
    const Array<std::uint64_t>& ids = pull.ids.at(0);
    require(pull.step == sender->second.received++, "messages keep their order");
    require(ids.size() == ids_in(pull.step) && ids[ids.size() - 1] == ids.size() - 1,
            "messages arrive whole");
    bytes += ids.bytes().size();
    network_->send(received.peer, message::Heartbeat{});
  }

  void on(const Disconnected& end) { senders_.erase(end.peer); }

  bool run_until(std::function<bool()> goal, Duration limit) {
    goal_ = std::move(goal);
    const auto running = std::make_shared<bool>();
    loop_.after(limit, [this, running = std::weak_ptr(running)] {
      if (!running.expired()) loop_.stop();
    });
    loop_.run();
    return std::exchange(goal_, {})();
  }

  EventLoop loop_;
  tls::Token token_ = tls::Token::generate();
  std::unique_ptr<Network> network_ = make_network(loop_, token_, options());
  std::string address_;
  Duration start_time_{};
  std::unique_ptr<testing::Child> starting_;
  std::map<PeerId, Sender> senders_;
  std::function<bool()> goal_;
};

int run_kills(const std::string& count) {
  unsigned kills = 0;
  if (std::from_chars(count.data(), &count[count.size()], kills).ptr != &count[count.size()] || kills == 0) {
    throw bad_input({}, "the number of kills must be a whole number above 0");
  }
  Receiver receiver;
  std::random_device random;
  unsigned stalls = 0;
  for (unsigned round = 0; round < kills; ++round) {
    stalls += receiver.survives_kill(std::chrono::microseconds(random() % 20000), random() % 2 == 0) ? 0 : 1;
    receiver.kill_newcomer(std::uniform_real_distribution(0.3, 1.0)(random));
  }
  std::ranges::sort(receiver.notice_times);
  const char* chosen = std::getenv("UCX_TLS");
  fmt::print(R"({{"bench": "kill-loop", "ucx_tls": "{}", "kills": {}, "stalls": {}, "gigabytes": {:.1f}, )"
             R"("median_notice_ms": {:.1f}, "longest_notice_ms": {:.1f}}})"
             "\n",
             chosen == nullptr ? "default" : chosen, kills, stalls, static_cast<double>(receiver.bytes) / 1e9,
             1e3 * seconds(receiver.notice_times[kills / 2]), 1e3 * seconds(receiver.notice_times.back()));
  return stalls == 0 ? 0 : 1;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** arguments) try {
  if (count == 3 && std::string_view(arguments[1]) == "send") {
    lockstep::run_sender(arguments[2]);
    return 0;
  }
  return lockstep::run_kills(count > 1 ? arguments[1] : "300");
} catch (const std::exception& error) {
  lockstep::log_line(error.what());
  return 1;
}
