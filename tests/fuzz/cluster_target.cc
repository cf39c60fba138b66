#include <array>
#include <cstring>
#include <map>

#include "devices/thread_pool.h"
#include "tests/fuzz/spoiler.h"
#include "tests/fuzz/targets.h"
#include "tests/simulator/jobs/cluster.h"
#include "tests/simulator/jobs/job_maker.h"

namespace lockstep::fuzz {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kJobs = 8;
constexpr std::size_t kKinds = std::variant_size_v<MessageVariant>;
// A member that lies can hold a job up for good, so a run is cut short.
constexpr Duration kLongestRun = 20s;

// What happens to one message on its way.
struct Lie {
  std::uint8_t kind = 0;
  std::uint8_t turn = 0;  // Among the messages of its kind.
  std::uint8_t place = 0;
  std::uint8_t stand_in = 0;  // From 192 up, the last message of some kind comes in its place.
  std::uint32_t how = 0;
};
constexpr std::uint8_t kFirstStandIn = 192;

const JobOrder& job(std::size_t number) {
  static const sim::jobs::JobMaker maker;
  static std::map<std::size_t, JobOrder> orders;
  if (!orders.contains(number)) {
    sim::Dice dice(number);
    JobOrder order = maker.pick(dice);
    order.job.train.epochs = 0;
    order.job.train.steps = 8;
    order.job.cluster.workers = 3;
    order.job.cluster.min_workers = 0;
    order.job.cluster.replicas = 1 + number % 2;
    order.job.cluster.reduce = number % 4 == 3 ? Reduce::kCoordinator : Reduce::kSharded;
    order.job.output.checkpoint_every = {3, {}};
    orders.emplace(number, std::move(order));
  }
  return orders.at(number);
}

// Trains on the real actors, with a drain and a crash so that all kinds of message are sent. False unless the
// job is done.
bool train(std::size_t number, std::function<void(Message&)> tamper) {
  sim::World world(number);
  world.fabric.tamper = std::move(tamper);
  std::optional<event::Ended> ended;
  std::optional<sim::jobs::Cluster> cluster;
  int steps = 0;
  const auto hear = [&](const JobEvent& event) {
    if (const auto* end = std::get_if<event::Ended>(&event)) ended = *end;
    const std::vector<sim::Process*> workers = cluster->members();
    if (!std::holds_alternative<event::Stepped>(event) || workers.empty()) return;
    if (++steps == 2) cluster->drain(*workers.front());
    if (steps == 5) cluster->kill(*workers.back(), {});
  };
  cluster.emplace(world, job(number), sim::jobs::Cluster::Settings{.hosts = 3},
                  sim::jobs::Cluster::Observer{hear});
  cluster->resume();
  ThreadPool(1).run([&] {
    while (!ended && world.scheduler.now() < Moment(kLongestRun) && world.scheduler.run_next()) continue;
  });
  return ended && ended->how == event::Ended::How::kDone;
}

// The input is a byte that picks the job, and then lies.
bool tell_lies(std::string_view input) {
  if (input.size() <= sizeof(Lie)) return false;
  std::vector<Lie> lies((input.size() - 1) / sizeof(Lie));
  std::memcpy(lies.data(), &input[1], lies.size() * sizeof(Lie));
  std::array<std::size_t, kKinds> counts{};
  std::array<std::optional<Message>, kKinds> latest;
  bool told = false;
  train(static_cast<unsigned char>(input[0]) % kJobs, [&](Message& message) {
    const std::size_t kind = message.index();
    const std::size_t turn = counts[kind]++;
    latest[kind] = message;
    for (const Lie& lie : lies) {
      if (lie.kind % kKinds != kind || lie.turn % 32 != turn) continue;
      told = true;
      const std::optional<Message>& other = latest[lie.stand_in % kKinds];
      if (lie.stand_in >= kFirstStandIn && other) {
        message = *other;
      } else {
        spoil(message, lie.place, lie.how);
      }
    }
  });
  return told;
}

std::vector<std::string> first_lies() {
  std::vector<std::string> inputs;
  sim::Dice dice(0);
  for (const Message& message : real_messages()) {
    for (std::uint8_t turn = 0; turn < 8; ++turn) {
      const Lie lie{static_cast<std::uint8_t>(message.index()), turn, static_cast<std::uint8_t>(dice.next()),
                    static_cast<std::uint8_t>(dice.next()), static_cast<std::uint32_t>(dice.next())};
      inputs.push_back(static_cast<char>(dice.next()) +
                       std::string(reinterpret_cast<const char*>(&lie), sizeof(lie)));
    }
  }
  return inputs;
}

}  // namespace

std::vector<Message> real_messages() {
  std::map<std::size_t, Message> latest;
  for (std::size_t number = 0; number < kJobs; ++number) {
    demand(train(number, [&](const Message& message) { latest.insert_or_assign(message.index(), message); }),
           "a job is done when nobody lies");
  }
  std::vector<Message> messages;
  messages.reserve(latest.size());
  for (auto& [kind, message] : latest) messages.push_back(std::move(message));
  return messages;
}

Target cluster_target() { return {"cluster", tell_lies, first_lies}; }

}  // namespace lockstep::fuzz
