#include "api/run/local_cluster.h"

#include <fmt/format.h>

#include <csignal>

#include "base/log.h"
#include "base/text.h"
#include "api/run/narrator.h"
#include "api/devices/worker_processes.h"
#include "coordinator/job/coordinator.h"
#include "transport/tls_network.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

constexpr Duration kTickEvery = 250ms;
constexpr Duration kExitGrace = 1s;
// How long a child may take to join, beyond cluster.stall_after. A GPU's driver can be slow to start.
constexpr Duration kStartTime = 30s;
// How many times over the workers may die without the job getting further than it has been.
constexpr std::size_t kMostFruitlessDeaths = 5;

// The actor that stands between a job and this machine: its processes, its signals and its log.
class Supervisor : public Actor<Supervisor> {
 public:
  struct Signal {
    int number = 0;
  };
  struct Tick {};
  struct GraceOver {};

  Supervisor(EventLoop& loop, const JobOrder& order, WorkerProcesses& workers, JobWatcher& watcher,
             LocalOutcome& outcome)
      : Actor(loop,
              [&loop, &outcome](const Crashed& crashed) {
                outcome.ended = {How::kFailed, {}, crashed.error};
                loop.stop();
              }),
        loop_(loop),
        workers_(workers),
        watcher_(watcher),
        outcome_(outcome),
        join_time_(kStartTime + order.job.cluster.stall_after),
        seats_(order.job.cluster.workers),
        furthest_(first_step(order)),
        narrator_(furthest_) {}

  void start(std::shared_ptr<Coordinator> coordinator) {
    coordinator_ = std::move(coordinator);
    for (std::size_t seat = 0; seat < seats_.size(); ++seat) fill(seat);
    tell(Tick{});
  }

  void on(const JobEvent& event) {
    if (ended_) return;
    watcher_.hear(event, loop_.now());
    narrator_.hear(event);
    std::visit([&](const auto& typed) { hear(typed); }, event);
    if (watcher_.has_seen_enough()) abandon();
  }

  void on(Tick /*timer*/) {
    watcher_.flush();
    for (Seat& seat : seats_) {
      if (!seat.joining) continue;
      *seat.joining += kTickEvery;
      if (*seat.joining < join_time_ || *seat.joining - workers_.time_starved(seat.holder) < join_time_)
        continue;
      log_line(fmt::format("warning: {} has not joined in {:g} s", seat.holder, seconds(join_time_)));
      seat.joining.reset();
      workers_.kill(seat.holder);
    }
    after(kTickEvery, Tick{});
  }

  void on(GraceOver /*timer*/) { loop_.stop(); }

  void on(Signal signal) {
    if (signal.number == SIGCHLD) return replace_the_dead();
    if (ended_) return;
    if (outcome_.signal == 0) {
      outcome_.signal = signal.number;
      signalled_at_ = loop_.now();
      if (!watcher_.wants_checkpoint()) return abandon();
      log_line("stopping after a checkpoint; signal again to stop at once");
      coordinator_->tell(JobDriver::Stop{});
    } else if (is_second_request(signal.number, loop_.now() - signalled_at_)) {
      abandon();
    }
  }

 private:
  struct Seat {
    std::string holder;  // One that it has relieved may still be draining.
    // How long the holder has been starting, in ticks, so that time for which `run` was suspended is left
    // out.
    std::optional<Duration> joining;
    std::size_t fruitless_deaths = 0;
  };

  void fill(std::size_t seat) {
    seats_[seat].holder = workers_.start(seat);
    seats_[seat].joining = 0s;
  }

  std::optional<std::size_t> seat_of(const std::string& name) const {
    const auto seat = std::ranges::find(seats_, name, &Seat::holder);
    return seat == seats_.end() ? std::nullopt : std::optional(seat - seats_.begin());
  }

  void hear(const event::Stepped& stepped) {
    if (stepped.progress.step <= furthest_) return;
    furthest_ = stepped.progress.step;
    for (Seat& seat : seats_) seat.fruitless_deaths = 0;
  }

  void hear(const event::WorkerJoined& joined) {
    if (const auto seat = seat_of(joined.name)) seats_[*seat].joining.reset();
  }

  void hear(const event::Draining& draining) {
    if (const auto seat = seat_of(draining.name); seat && outcome_.signal == 0) fill(*seat);
  }

  void hear(const event::WorkerLost& lost) { workers_.kill(lost.name); }

  template <class Event>
  static void hear(const Event& /*only logged*/) {}

  void hear(const event::Ended& ended) {
    ended_ = true;
    outcome_.ended = ended;
    coordinator_->tell(Coordinator::Close{});
    for (const Seat& seat : seats_) {
      if (seat.joining) workers_.kill(seat.holder);
    }
    after(workers_.empty() ? 0s : kExitGrace, GraceOver{});
  }

  void abandon() {
    if (!ended_) on_own_account({How::kStopped});
    loop_.stop();
  }

  void on_own_account(const event::Ended& ended) {
    watcher_.flush();
    hear(ended);
  }

  std::optional<Error> why_not_to_replace(const WorkerProcesses::Exit& exit, const Seat& seat) const {
    // A device that has given a wrong answer must not get to try again.
    if (seat.joining && exit.status == kBadInputStatus)
      return failure(exit.name + " cannot use its device, for the reason above", "see `lockstep doctor`");
    if (seat.fruitless_deaths < kMostFruitlessDeaths) return {};
    return failure(
        fmt::format("{} {}, the last of {} to die there before the job got past step {}", exit.name, exit.how,
                    counted(kMostFruitlessDeaths, "worker"), furthest_),
        std::string(exit.status ? "see its error above" : "see whether the machine ran out of memory") +
            "; --resume goes on from the last checkpoint");
  }

  void replace_the_dead() {
    for (const WorkerProcesses::Exit& exit : workers_.reap()) {
      Seat& seat = seats_[exit.seat];
      if (ended_ || exit.name != seat.holder) continue;
      ++seat.fruitless_deaths;
      if (const std::optional<Error> error = why_not_to_replace(exit, seat)) {
        on_own_account({How::kFailed, {}, error});
        continue;
      }
      log_line(fmt::format("warning: {} {}; starting another", exit.name, exit.how));
      fill(exit.seat);
    }
    if (ended_ && workers_.empty()) loop_.stop();
  }

  EventLoop& loop_;
  WorkerProcesses& workers_;
  JobWatcher& watcher_;
  LocalOutcome& outcome_;
  Duration join_time_;
  std::vector<Seat> seats_;
  std::uint64_t furthest_;
  Narrator narrator_;
  std::shared_ptr<Coordinator> coordinator_;
  Moment signalled_at_;
  bool ended_ = false;
};

}  // namespace

std::size_t threads_of_each(const ClusterSettings& cluster) {
  return cluster.threads > 0 ? cluster.threads
                             : std::max<std::size_t>(1, available_cores() / cluster.workers);
}

LocalOutcome train_locally(const JobOrder& order, const std::vector<std::string>& devices,
                           JobWatcher& watcher) {
  const ClusterSettings& cluster = order.job.cluster;
  LocalOutcome outcome;
  EventLoop loop;
  const Token token = Token::generate();
  const std::unique_ptr<Network> network = make_network(loop, token, {.trusted = order.trusted_network});
  Engine engine(loop, cpu_kernels(), cluster.reduce == Reduce::kCoordinator ? available_cores() : 1);

  std::shared_ptr<Coordinator> coordinator;
  network->deliver_to([&](NetworkEvent event) { coordinator->tell(std::move(event)); });
  WorkerProcesses workers(network->listen("127.0.0.1:0"), token, devices, threads_of_each(cluster),
                          order.trusted_network);
  const auto supervisor = std::make_shared<Supervisor>(loop, order, workers, watcher, outcome);
  // The workers die with this process, so its journal need not outlive it.
  coordinator = std::make_shared<Coordinator>(loop, *network, engine, open_journal(":memory:"),
                                              supervisor->address<JobEvent>());
  coordinator->tell(Coordinator::Open{order});
  std::vector<int> awaited = stop_signals();
  awaited.push_back(SIGCHLD);
  const EventLoop::Subscription signals =
      loop.on_signals(awaited, [&](int number) { supervisor->tell(Supervisor::Signal{number}); });

  supervisor->start(coordinator);
  loop.run();
  workers.kill_all();
  network->deliver_to([](const NetworkEvent& /*late*/) {});
  outcome.worker_peak_bytes = workers.peak_bytes();
  return outcome;
}

}  // namespace lockstep
