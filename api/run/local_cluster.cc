#include "api/run/local_cluster.h"

#include <fmt/format.h>

#include <csignal>
#include <map>

#include "actors/stop_signals.h"
#include "actors/supervisor.h"
#include "api/run/event_logger.h"
#include "base/log.h"
#include "base/text.h"
#include "coordinator/job/coordinator.h"
#include "transport/tls_network.h"

namespace lockstep::run {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

constexpr Duration kTickEvery = 250ms;
constexpr Duration kExitGrace = 1s;
// How long a child may take to join, beyond cluster.stall_after. A GPU's driver can be slow to start.
constexpr Duration kStartTime = 30s;
// How many times over the workers may die without the job getting further than it has been.
constexpr unsigned kMostFruitlessDeaths = 5;

// What every worker of a run is started with.
struct WorkerSetup {
  std::string coordinator;
  tls::Token token;
  std::vector<std::string> devices;  // By seat.
  std::size_t threads = 0;
  bool trusted_network = false;

  ChildCommand command(const std::string& name, std::size_t seat) const {
    ChildCommand command{
        {"worker", "--name", name, "--device", devices[seat], "--threads", std::to_string(threads),
         "--coordinator", coordinator, "--token-file", ChildProcess::kInputPath, "--member"},
        token.text()};
    if (trusted_network) command.arguments.emplace_back("--trusted-member");
    return command;
  }
};

// The actor that stands between a job and this machine: its processes, its signals and its log.
class LocalRun : public Actor<LocalRun> {
 public:
  struct Signal {
    int number = 0;
  };
  struct Tick {};
  struct GraceOver {};
  struct Exited {
    std::string name;
    ChildExit exit;
  };

  LocalRun(EventLoop& loop, const JobOrder& order, WorkerSetup setup, JobWatcher& watcher,
           LocalOutcome& outcome)
      : Actor(loop,
              [&loop, &outcome](const Crashed& crashed) {
                outcome.ended = {How::kFailed, {}, crashed.error};
                loop.stop();
              }),
        loop_(loop),
        supervisor_(make_supervisor(loop)),
        setup_(std::move(setup)),
        watcher_(watcher),
        outcome_(outcome),
        join_time_(kStartTime + order.job.cluster.stall_after),
        seats_(order.job.cluster.workers),
        furthest_(first_step(order)),
        event_logger_(furthest_) {}

  void start(std::shared_ptr<Coordinator> coordinator) {
    coordinator_ = std::move(coordinator);
    for (std::size_t seat = 0; seat < seats_.size(); ++seat) fill(seat);
    tell(Tick{});
  }

  // Kills the workers that are left. Returns the sum over the seats of the most memory that a worker held.
  std::uint64_t finish() {
    for (const auto& [name, worker] : workers_) worker.process->signal(SIGKILL);
    while (!workers_.empty())
      forget(workers_.begin()->first, workers_.begin()->second.process->kill_and_wait());
    std::uint64_t total = 0;
    for (const Seat& seat : seats_) total += seat.peak_bytes;
    return total;
  }

  void on(const JobEvent& event) {
    if (ended_) return;
    watcher_.hear(event, loop_.now());
    event_logger_.hear(event);
    std::visit([&](const auto& typed) { hear(typed); }, event);
    if (watcher_.has_seen_enough()) abandon();
  }

  void on(Tick /*timer*/) {
    watcher_.flush();
    for (Seat& seat : seats_) {
      if (!seat.joining || ended_) continue;
      *seat.joining += kTickEvery;
      if (*seat.joining < join_time_ ||
          *seat.joining - workers_.at(seat.holder).process->time_starved() < join_time_)
        continue;
      log_line(fmt::format("warning: {} has not joined in {:g} s", seat.holder, seconds(join_time_)));
      seat.joining.reset();
      kill(seat.holder);
    }
    after(kTickEvery, Tick{});
  }

  void on(GraceOver /*timer*/) { loop_.stop(); }

  void on(Signal signal) {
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

  void on(const Exited& exited) {
    const std::size_t seat = forget(exited.name, exited.exit);
    if (!ended_ && exited.name == seats_[seat].holder) replace(seat, exited.exit);
    if (ended_ && workers_.empty()) loop_.stop();
  }

 private:
  struct Seat {
    std::string holder;  // One that it has relieved may still be draining.
    // How long the holder has been starting, in ticks, so that time for which `run` was suspended is left
    // out.
    std::optional<Duration> joining;
    RestartBudget restarts{kMostFruitlessDeaths};
    std::uint64_t peak_bytes = 0;
  };

  struct WorkerProcess {
    std::size_t seat = 0;
    std::unique_ptr<Child> process;
  };

  void fill(std::size_t seat) {
    const std::string name = fmt::format("worker-{}", ++started_);
    const auto on_exit = [name, exited = address<Exited>()](const ChildExit& exit) { exited({name, exit}); };
    workers_.emplace(name, WorkerProcess{seat, supervisor_->start(setup_.command(name, seat), {on_exit})});
    seats_[seat].holder = name;
    seats_[seat].joining = 0s;
  }

  void kill(const std::string& name) {
    if (const auto worker = workers_.find(name); worker != workers_.end())
      worker->second.process->signal(SIGKILL);
  }

  // Returns its seat.
  std::size_t forget(const std::string& name, const ChildExit& exit) {
    const std::size_t seat = workers_.extract(name).mapped().seat;
    seats_[seat].peak_bytes = std::max(seats_[seat].peak_bytes, exit.peak_bytes);
    return seat;
  }

  std::optional<std::size_t> seat_of(const std::string& name) const {
    const auto seat = std::ranges::find(seats_, name, &Seat::holder);
    return seat == seats_.end() ? std::nullopt : std::optional(seat - seats_.begin());
  }

  void hear(const event::Stepped& stepped) { furthest_ = std::max(furthest_, stepped.progress.step); }

  void hear(const event::WorkerJoined& joined) {
    if (const auto seat = seat_of(joined.name)) seats_[*seat].joining.reset();
  }

  void hear(const event::Draining& draining) {
    if (const auto seat = seat_of(draining.name); seat && outcome_.signal == 0) fill(*seat);
  }

  // A device that has given a wrong answer must not get to try again, so its seat stays empty.
  void hear(const event::WorkerLost& lost) {
    kill(lost.name);
    const std::optional<std::size_t> seat = seat_of(lost.name);
    if (!lost.is_faulty || !seat) return;
    seats_[*seat].holder.clear();
    const auto left = static_cast<std::uint64_t>(
        std::ranges::count_if(seats_, [](const Seat& each) { return !each.holder.empty(); }));
    if (left > 0) return coordinator_->tell(JobDriver::Resize{left});
    on_own_account(
        {How::kFailed,
         {},
         failure(fmt::format("{} was the last worker, and {}", lost.name, lost.cause),
                 "have this machine checked; --resume on another goes on from the last checkpoint")});
  }

  template <class Event>
  static void hear(const Event& /*only logged*/) {}

  void hear(const event::Ended& ended) {
    ended_ = true;
    outcome_.ended = ended;
    coordinator_->tell(Coordinator::Close{});
    for (const Seat& seat : seats_) {
      if (seat.joining) kill(seat.holder);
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

  std::optional<Error> why_not_to_replace(const ChildExit& exit, Seat& seat) const {
    // A device that has given a wrong answer must not get to try again.
    if (seat.joining && exit.status == kBadInputStatus)
      return failure(seat.holder + " cannot use its device, for the reason above", "see `lockstep doctor`");
    if (seat.restarts.allows_restart(furthest_)) return {};
    return failure(
        fmt::format("{} {}, the last of {} to die there before the job got past step {}", seat.holder,
                    exit.how, counted(kMostFruitlessDeaths, "worker"), furthest_),
        std::string(exit.status ? "see its error above" : "see whether the machine ran out of memory") +
            "; --resume goes on from the last checkpoint");
  }

  void replace(std::size_t seat, const ChildExit& exit) {
    if (const std::optional<Error> error = why_not_to_replace(exit, seats_[seat]))
      return on_own_account({How::kFailed, {}, error});
    log_line(fmt::format("warning: {} {}; starting another", seats_[seat].holder, exit.how));
    fill(seat);
  }

  EventLoop& loop_;
  std::unique_ptr<Supervisor> supervisor_;
  WorkerSetup setup_;
  JobWatcher& watcher_;
  LocalOutcome& outcome_;
  Duration join_time_;
  std::vector<Seat> seats_;
  std::map<std::string, WorkerProcess> workers_;
  std::size_t started_ = 0;
  std::uint64_t furthest_;
  EventLogger event_logger_;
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
  const tls::Token token = tls::Token::generate();
  const std::unique_ptr<Network> network = make_network(loop, token, {.trusted = order.trusted_network});
  Engine engine(loop, cpu_kernels(), cluster.reduce == Reduce::kCoordinator ? available_cores() : 1);

  std::shared_ptr<Coordinator> coordinator;
  network->deliver_to([&](NetworkEvent event) { coordinator->tell(std::move(event)); });
  const WorkerSetup setup{network->listen("127.0.0.1:0"), token, devices, threads_of_each(cluster),
                          order.trusted_network};
  const auto run = std::make_shared<LocalRun>(loop, order, setup, watcher, outcome);
  // The workers die with this process, so its journal need not outlive it.
  coordinator = std::make_shared<Coordinator>(loop, *network, engine, open_journal(":memory:"),
                                              run->address<JobEvent>());
  coordinator->tell(Coordinator::Open{order});
  const EventLoop::Subscription signals =
      loop.on_signals(stop_signals(), [&](int number) { run->tell(LocalRun::Signal{number}); });

  run->start(coordinator);
  loop.run();
  outcome.worker_peak_bytes = run->finish();
  network->deliver_to([](const NetworkEvent& /*late*/) {});
  return outcome;
}

}  // namespace lockstep::run
