#include "api/cluster/worker_daemon.h"

#include <fmt/format.h>

#include <csignal>
#include <random>

#include "api/devices/worker_process.h"
#include "base/version.h"
#include "coordinator/queue/daemon_log.h"
#include "coordinator/queue/names.h"
#include "coordinator/queue/records.h"
#include "job/plan/machine.h"

namespace lockstep::service {
namespace {

using namespace std::chrono_literals;

// The wait doubles up to two seconds, and is spread so that a cluster does not call all at once.
Duration back_off(unsigned failures) {
  const Duration longest = std::min<Duration>(50ms * (1U << std::min(failures, 6U)), 2s);
  return longest / 2 + longest / 2000 * (std::random_device()() % 1000);
}

}  // namespace

WorkerDaemon::WorkerDaemon(EventLoop& loop, Network& network, Settings settings,
                           const Address<std::optional<Error>>& on_leaving)
    : Actor(loop, [on_leaving](const Crashed& crashed) { on_leaving(crashed.error); }),
      loop_(loop),
      network_(network),
      settings_(std::move(settings)),
      on_leaving_(on_leaving),
      self_{.name = settings_.name,
            .instance = std::random_device()(),
            .host = host_name(),
            .build = build_name(),
            .processor = settings_.device.processor,
            .device = settings_.device.kind,
            .threads = static_cast<std::uint32_t>(settings_.threads),
            .host_bytes = host_memory(),
            .gpu_bytes = settings_.device.gpu_bytes,
            .classes = class_list(settings_.device.classes)},
      resolver_(loop.make_queue("resolver")) {}

void WorkerDaemon::note(const std::string& message) const {
  write_log({message, standing_.running ? standing_.duty.job : 0, settings_.name});
}

void WorkerDaemon::on(Open /*open*/) {
  network_.deliver_to(address<NetworkEvent>());
  hold_port();
  tell(Dial{});
  after(1s, Tick{});
}

void WorkerDaemon::on(Drain /*drain*/) {
  if (!std::exchange(standing_.draining, true)) note("draining");
  obey();
}

void WorkerDaemon::on(Tick /*tick*/) {
  seconds_alone_ = welcomed_ ? 0 : seconds_alone_ + 1;
  if (coordinator_ != 0 && ++silent_seconds_ > kMostSilentSeconds)
    lose(fmt::format("it has said nothing for {} s", kMostSilentSeconds));
  obey();
  after(1s, Tick{});
}

void WorkerDaemon::on(Dial /*dial*/) {
  offload(*resolver_, [name = settings_.coordinator] {
    try {
      const SocketAddress address = SocketAddress::resolve(name);
      return Resolved{address.is_loopback() ? "" : address.host()};
    } catch (const Error& error) {
      return Resolved{.failure = error.cause()};
    }
  });
}

void WorkerDaemon::on(const Resolved& resolved) {
  if (!resolved.failure.empty()) return lose(resolved.failure);
  coordinator_ = network_.connect(settings_.coordinator);
  silent_seconds_ = 0;
  self_.dialled_host = resolved.outside_host;
  network_.send(coordinator_, self_);
}

void WorkerDaemon::lose(const std::string& cause) {
  network_.close(std::exchange(coordinator_, 0));
  const bool was_welcome = std::exchange(welcomed_, false);
  const bool name_may_come_free = cause == kNameInUse && seconds_alone_ < kMostSilentSeconds;
  if (cause == kNameInUse && !name_may_come_free)
    return on_leaving_(refusal(settings_.coordinator, {0, cause}));
  if (std::exchange(last_cause_, cause) != cause || was_welcome) {
    note(fmt::format("warning: {} the coordinator at {}: {}; trying again",
                     was_welcome ? "lost" : "cannot join", settings_.coordinator, cause));
  }
  after(back_off(failed_dials_++), Dial{});
}

void WorkerDaemon::on(NetworkEvent event) {
  if (std::visit([](const auto& typed) { return typed.peer; }, event) != coordinator_) return;
  if (const auto* gone = std::get_if<Disconnected>(&event))
    return gone->refusal ? on_leaving_(refusal(settings_.coordinator, *gone)) : lose(gone->cause);
  Message& message = std::get<Received>(event).message;
  if (const auto* dismiss = std::get_if<message::Dismiss>(&message)) {
    if (dismiss->cause == kNameInUse) return lose(kNameInUse);
    return on_leaving_(refusal(settings_.coordinator, {0, dismiss->cause}));
  }
  silent_seconds_ = failed_dials_ = 0;
  if (!std::exchange(welcomed_, true)) note("joined the coordinator at " + settings_.coordinator);
  if (auto* duty = std::get_if<message::Duty>(&message)) {
    wanted_ = std::move(*duty);
    if (wanted_.drain) return on(Drain{});
    obey();
  }
}

void WorkerDaemon::obey() {
  const bool leaves = wanted_.release || standing_.draining;
  help_to_read(wanted_.job == 0 && !wanted_.paths.empty() && !leaves ? wanted_.paths.front() : "");
  if (child_) {
    const bool nobody_to_hand_to = standing_.draining && seconds_alone_ > kMostSilentSeconds;
    const bool at_once = wanted_.stint != standing_.duty.stint || wanted_.dropped || nobody_to_hand_to;
    if (at_once || (leaves && signalled_ == 0)) child_->signal(signalled_ = at_once ? SIGKILL : SIGTERM);
  } else if (wanted_.stint != standing_.duty.stint) {
    standing_ = {.duty = wanted_, .draining = standing_.draining};
    if (wanted_.job != 0 && !leaves && !wanted_.dropped) start_child();
  }
  report();
  if (standing_.draining && !child_) on_leaving_({});
}

// The job does not depend on it, so a failure is only noted.
void WorkerDaemon::help_to_read(const std::string& exchange) {
  if (std::exchange(exchange_, exchange) == exchange) return;
  reader_.reset();
  if (exchange.empty()) return;
  const auto warn = [this](const std::string& cause) {
    note("warning: cannot help to read a job's files: " + cause);
  };
  try {
    reader_ = std::make_unique<ChildLink>(
        loop_, "read", settings_.name,
        Json{{"paths", Json::array({exchange})}, {"roots", settings_.roots}, {"threads", settings_.threads}},
        [warn](const Json& event) {
          if (event.contains("error")) warn(error_from(event.at("error")).cause());
        },
        [this](const std::string& /*how*/) { reader_.reset(); });
  } catch (const Error& error) {
    warn(error.cause());
  }
}

// Between jobs, so that another worker with the same --listen fails as it starts, and not in a job.
void WorkerDaemon::hold_port() {
  if (settings_.port.listen.empty()) return;
  held_port_.emplace(loop_, SocketAddress::resolve(settings_.port.listen), 1s, 1,
                     [](const Call& /*dropped*/) {});
}

void WorkerDaemon::start_child() {
  const message::Duty& duty = standing_.duty;
  const Json brief = {{"member", duty.member},
                      {"coordinator", settings_.coordinator},
                      {"outside_host", duty.outside_host},
                      {"listen", settings_.port.listen},
                      {"advertise", settings_.port.advertise},
                      {"trusted_network", duty.trusted_network},
                      {"paths", duty.paths},
                      {"roots", settings_.roots},
                      {"key_name", job_key_name(duty.job)},
                      {"key", duty.key},
                      {"device", settings_.device.name},
                      {"threads", settings_.threads}};
  signalled_ = 0;
  last_word_ = Json::object();
  held_port_.reset();
  try {
    child_ = std::make_unique<ChildLink>(
        loop_, "work", fmt::format("job-{}", duty.job), brief, [this](const Json& event) { hear(event); },
        [this](const std::string& how) { on_exit(how); });
    standing_.running = true;
    note("serving the job");
  } catch (const Error& error) {
    standing_.cause = "could not start: " + error.cause();
    hold_port();
  }
}

void WorkerDaemon::hear(const Json& event) {
  if (event.at("event") == "log") return note(event.at("message"));
  last_word_ = event;
}

void WorkerDaemon::on_exit(const std::string& how) {
  child_.reset();
  const std::string said = last_word_.value("event", "");
  standing_.refuses = said == "refused";
  if (last_word_.contains("error")) {
    standing_.cause = (standing_.refuses ? "" : "failed: ") + error_from(last_word_.at("error")).cause();
  } else if (said != "left" && signalled_ == 0) {
    standing_.cause = how;
  }
  note(standing_.cause.empty() ? "left the job" : "warning: left the job: " + standing_.cause);
  standing_.running = false;
  report();
  hold_port();
  obey();
}

void WorkerDaemon::report() { network_.send(coordinator_, standing_); }

}  // namespace lockstep::service
