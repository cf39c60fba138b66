// The coordinator's child that takes one job from its data to its summary, as `run` does, on the cluster's
// workers.

#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "base/log.h"
#include "base/text.h"
#include "actors/child_link.h"
#include "api/run/job_run.h"
#include "api/run/narrator.h"
#include "api/run/resume_rules.h"
#include "coordinator/job/coordinator.h"
#include "coordinator/queue/daemon_log.h"
#include "coordinator/queue/loss_curve.h"
#include "coordinator/queue/names.h"
#include "api/cluster/submitted_job.h"
#include "transport/tls_network.h"

namespace lockstep::service {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

// What each line of the job's log is stamped with.
struct LogContext {
  std::atomic<std::uint64_t> step = 0;
  static inline thread_local std::string node;
};

// What the job's process learns while it trains, for its summary.
struct Findings {
  std::string device;
  std::size_t workers = 0;
  std::string stopped_as = "stopped";
};

// The actor that stands between the job and the daemon.
class Liaison : public Actor<Liaison> {
 public:
  struct Report {};

  Liaison(EventLoop& loop, const JobOrder& order, const Json& earlier, JobWatcher& watcher, LogContext& log,
          Findings& findings, LocalOutcome& outcome)
      : Actor(loop,
              [&loop, &outcome](const Crashed& crashed) {
                outcome.ended = {How::kFailed, {}, crashed.error};
                loop.stop();
              }),
        loop_(loop),
        watcher_(watcher),
        log_(log),
        findings_(findings),
        outcome_(outcome),
        narrator_(first_step(order)),
        curve_(earlier.value("curve", LossCurve::Points())),
        timetable_(order.job.train, order.sample_count),
        progress_{{"total_steps", timetable_.total_steps()},
                  {"workers", 0},
                  {"steps", earlier.value("steps", first_step(order))},
                  {"recoveries", earlier.value("recoveries", 0)},
                  {"steps_redone", earlier.value("steps_redone", 0)}} {}

  void start(std::shared_ptr<Coordinator> coordinator) {
    coordinator_ = std::move(coordinator);
    tell(Report{});
  }

  void on(const Json& order) {
    if (order.contains("workers")) coordinator_->tell(JobDriver::Resize{order.at("workers")});
    if (order.contains("fail")) on(event::Ended{How::kFailed, {}, error_from(order.at("fail"))});
    if (!order.contains("stop")) return;
    if (findings_.stopped_as == "stopped") findings_.stopped_as = order.at("stop");
    coordinator_->tell(JobDriver::Stop{});
  }

  void on(const JobEvent& event) {
    watcher_.hear(event, loop_.now());
    std::visit([&](const auto& typed) { hear(typed); }, event);
    narrator_.hear(event);
    LogContext::node.clear();
  }

  void on(Report /*timer*/) {
    report();
    after(500ms, Report{});
  }

 private:
  // Since the last report.
  struct Stretch {
    std::uint64_t steps = 0;
    std::uint64_t samples = 0;
    double loss = 0;
    Duration time{0};
  };

  void report() {
    if (const Stretch last = std::exchange(stretch_, {}); last.steps > 0) {
      const auto steps = static_cast<double>(last.steps);
      progress_.update({{"steps", log_.step.load()},
                        {"samples", samples_},
                        {"loss", last.loss / steps},
                        {"step_ms", 1e3 * seconds(last.time) / steps},
                        {"samples_per_s", static_cast<double>(last.samples) / seconds(last.time)},
                        {"curve", curve_.points()}});
    }
    tell_parent("progress", {{"progress", progress_}, {"times", times_}, {"processor", processor_}});
  }

  void hear(const event::Began& began) {
    if (findings_.workers == 0 && !began.recovery)
      log_line(fmt::format("training from step {} on {}", began.step, counted(began.workers, "worker")));
    processor_ = began.processor;
    findings_.device = processor_.substr(0, processor_.find('/'));
    findings_.workers = began.workers;
    log_.step = began.step;
    samples_ = timetable_.samples_before(began.step);
    stepped_at_ = loop_.now();
    stretch_ = {};
    progress_.update(
        {{"workers", began.workers},
         {"steps", began.step},
         {"samples", samples_},
         {"recoveries", progress_.at("recoveries").get<std::uint64_t>() + (began.recovery ? 1 : 0)},
         {"steps_redone", progress_.at("steps_redone").get<std::uint64_t>() + began.steps_redone}});
    report();
  }

  void hear(const event::Stepped& stepped) {
    watcher_.flush();  // The workers outlive this process, and will not do the step again.
    log_.step = stepped.progress.step;
    curve_.add(stepped.progress.step, stepped.loss);
    ++stretch_.steps;
    stretch_.loss += stepped.loss;
    stretch_.samples += stepped.samples - std::exchange(samples_, stepped.samples);
    const Moment now = loop_.now();
    stretch_.time += now - std::exchange(stepped_at_, now);
  }

  void hear(const event::StepTimes& times) {
    times_ = Json::array();
    for (const event::StepTimes::Worker& worker : times.workers) {
      times_.push_back({{"node", node_of(worker.name)},
                        {"lanes", worker.lanes},
                        {"data_ms", 1e3 * worker.data},
                        {"pull_ms", 1e3 * worker.pull},
                        {"compute_ms", 1e3 * worker.compute},
                        {"reduce_ms", 1e3 * worker.reduce},
                        {"waiting_ms", 1e3 * worker.waiting}});
    }
  }

  void hear(const event::Validated& /*validated*/) { stepped_at_ = loop_.now(); }

  void hear(const event::Waiting& waiting) {
    progress_["workers"] = waiting.workers;
    times_ = Json::array();
  }

  static void hear(const event::WorkerLost& lost) {
    LogContext::node = node_of(lost.name);
    tell_parent("dropped", {{"member", lost.name}});
  }

  static void hear(const event::Checkpointed& saved) {
    log_line(fmt::format("saved a checkpoint of step {}", saved.step));
  }

  void hear(const event::Ended& ended) {
    outcome_.ended = ended;
    report();
    tell_parent("trained");
    loop_.stop();
  }

  template <class Event>
  static void hear(const Event& event) {
    if constexpr (requires { event.name; }) LogContext::node = node_of(event.name);
  }

  EventLoop& loop_;
  JobWatcher& watcher_;
  LogContext& log_;
  Findings& findings_;
  LocalOutcome& outcome_;
  Narrator narrator_;
  LossCurve curve_;
  Timetable timetable_;
  std::shared_ptr<Coordinator> coordinator_;
  Json progress_;
  Json times_ = Json::array();
  std::string processor_;
  Stretch stretch_;
  std::uint64_t samples_ = 0;
  Moment stepped_at_;
};

LocalOutcome train_on_cluster(JobOrder order, JobWatcher& watcher, const Json& brief, LogContext& log,
                              Findings& findings) {
  const JobEntry entry = entry_from(brief.at("entry"));
  ClusterSettings& cluster = order.job.cluster;
  order.id = brief.at("id");
  order.trusted_network = brief.at("trusted_network");
  cluster.workers = entry.wants.workers;
  cluster.min_workers = std::min(cluster.min_workers, cluster.workers);

  LocalOutcome outcome;
  EventLoop loop;
  const std::unique_ptr<Network> network =
      make_network(loop, Token::from_text(brief.at("key"), {}, job_key_name(order.id)),
                   {.trusted = order.trusted_network, .forwarded_calls = ChildProcess::kSecondChannel});
  Engine engine(loop, cpu_kernels(), cluster.reduce == Reduce::kCoordinator ? available_cores() : 1);
  const auto liaison =
      std::make_shared<Liaison>(loop, order, entry.progress, watcher, log, findings, outcome);
  const auto coordinator = std::make_shared<Coordinator>(
      loop, *network, engine, open_journal(brief.at("journal")), liaison->address<JobEvent>());
  network->deliver_to(coordinator->address<NetworkEvent>());
  const std::unique_ptr<Lines> orders =
      listen_to_parent(loop, [&](const Json& line) { liaison->tell(line); });
  const EventLoop::Subscription signals =
      loop.on_signals(stop_signals(), [&](int /*number*/) { liaison->tell(Json{{"stop", "stopped"}}); });

  Json paths = Json::array({order.job.output.dir, order.samples});
  if (order.job.model.init) paths.push_back(*order.job.model.init);
  tell_parent("ready",
              {{"paths", paths}, {"processor", order.checkpoint ? order.checkpoint->processor : ""}});
  coordinator->tell(Coordinator::Open{std::move(order)});
  liaison->start(coordinator);
  loop.run();
  return outcome;
}

EarlierRun earlier_run_for(const Submission& submission, const JobEntry& entry) {
  if (entry.claimed) return EarlierRun::kTakeOver;
  // A start that was cut short may have written job.toml. Resuming destroys nothing, whoever did.
  return entry.starts > 1 && !submission.force ? EarlierRun::kResume : earlier_run_of(submission);
}

}  // namespace

void drive_job(const Json& brief) {
  static LogContext log;
  divert_log([](std::string_view text) {
    tell_parent("log", Note{without_stints(text), 0, LogContext::node, log.step}.as_json());
  });
  const JobEntry entry = entry_from(brief.at("entry"));
  const Submission submission = submission_from(brief.at("job"));
  Job job = read_submitted_job(submission, brief.at("roots"));
  if (submission.resume || entry.claimed) keep_edition_of_run(job, job.output.dir);
  const PreparedJob prepared = prepare_job(std::move(job));
  refuse_too_large_for(brief.at("rooms"), prepared);
  // The process before this one is killed with its daemon, but may take a moment to go.
  RunFolder folder(prepared, earlier_run_for(submission, entry), entry.starts > 1 ? 10s : 0s);

  Findings findings;
  RunResult result = carry_out(prepared, folder, [&](const JobOrder& order, JobWatcher& watcher) {
    return train_on_cluster(order, watcher, brief, log, findings);
  });
  if (result.error)
    result.error = Error(result.error->kind(), result.error->where(), without_stints(result.error->cause()),
                         result.error->remedy());
  Json& summary = result.summary;
  if (summary.at("state") == "stopped") summary["state"] = findings.stopped_as;
  if (result.error) summary["error"] = result.error->cause();
  if (!findings.device.empty()) summary.update({{"workers", findings.workers}, {"device", findings.device}});
  for (const char* count : {"recoveries", "steps_redone"})
    summary[count] = summary.at(count).get<std::uint64_t>() + entry.progress.value(count, std::uint64_t{0});
  summary.erase("peak_bytes");
  summary.update({{"id", brief.at("id")}, {"name", entry.name}, {"out", entry.out}});
  write_summary(folder, result);
  tell_parent("ended", {{"summary", summary}, {"error", result.error ? as_json(*result.error) : Json()}});
}

}  // namespace lockstep::service
