#include "tests/simulator/jobs/simulation.h"
#include "job/batch_schedule.h"

#include <fmt/format.h>

#include "devices/thread_pool.h"
#include "tests/simulator/jobs/audit.h"

namespace lockstep::sim::jobs {
namespace {

using namespace std::chrono_literals;
using How = event::Ended::How;

// A file arrives at every multiple of `apart`.
class TimedFeed final : public SampleFeed {
 public:
  TimedFeed(const Scheduler& scheduler, const JobOrder& order, Duration apart)
      : scheduler_(scheduler),
        began_(scheduler.now()),
        apart_(apart),
        train_(order.job.train),
        all_(arrivals_of(order)) {}

  std::uint64_t steps() const override { return BatchSchedule(train_, 0, arrived()).ready_steps(); }
  std::vector<Segment> segments_from(std::uint64_t step) override {
    std::vector<Segment> segments = arrived();
    segments.erase(
        segments.begin(),
        segments.begin() + static_cast<std::ptrdiff_t>(BatchSchedule(train_, 0, segments).segment_of(step)));
    if (step == steps()) segments[0].samples.clear();
    return segments;
  }

 private:
  std::vector<Segment> arrived() const {
    return {all_.begin(), all_.begin() + std::min<std::ptrdiff_t>(std::ssize(all_),
                                                                  1 + (scheduler_.now() - began_) / apart_)};
  }

  const Scheduler& scheduler_;
  Moment began_;
  Duration apart_;
  TrainSettings train_;
  std::vector<Segment> all_;
};

// Takes a job to its end, resuming it as its user would whenever it stops or fails.
void train(World& world, JobOrder order, Cluster::Settings settings, Audit& audit, bool with_faults) {
  Scheduler& scheduler = world.scheduler;
  if (order.job.data.follow)
    order.feed =
        std::make_shared<TimedFeed>(scheduler, order, with_faults ? scheduler.dice().spread(1ms, 3s) : 1ns);
  std::optional<Nemesis> nemesis;
  Cluster::Observer observer = audit.observer();
  std::optional<Cluster> cluster;
  observer.on_start = [&, audited = observer.on_start](Process& process) {
    audited(process);
    if (nemesis) nemesis->on_start(process);
  };
  observer.on_event = [&, audited = observer.on_event](const JobEvent& event) {
    audited(event);
    if (nemesis && std::holds_alternative<event::Stepped>(event)) nemesis->on_step();
    const auto* ended = std::get_if<event::Ended>(&event);
    if (ended != nullptr && ended->how != How::kDone) cluster->resume(ended->error ? 2s : 0s);
  };
  cluster.emplace(world, order, settings, observer);
  if (with_faults) {
    nemesis.emplace(world, *cluster,
                    Nemesis::Settings{faults(), settings.hosts, order.job.cluster.stall_after,
                                      BatchSchedule(order.job.train, order.sample_count).total_steps()},
                    [&](Fault fault, const std::string& target) { audit.witness(fault, target); });
  }
  cluster->resume();
  while (!audit.is_over() && scheduler.run_next()) continue;
  if (nemesis) nemesis->retire();
  audit.check_the_end();
}

Record undisturbed(JobOrder order, std::uint64_t seed) {
  order.job.cluster = {};
  order.job.output.export_every.reset();
  order.job.output.checkpoint_every = {0, 1h};
  World world(seed);
  Audit audit(world, order, nullptr);
  train(world, order, {}, audit, false);
  if (!audit.violation().empty()) throw failure("on one worker with no fault, " + audit.violation());
  return audit.record();
}

Verdict disturbed(const JobMaker& jobs, std::uint64_t seed, Scheduler::Detail detail) {
  World world(seed, detail);
  Dice& dice = world.scheduler.dice();
  const JobOrder order = jobs.pick(dice);
  const Cluster::Settings settings{dice.between(1, order.job.cluster.workers + 1), dice.one_in(2),
                                   dice.spread(2ms, 5s)};
  world.scheduler.narrate(
      fmt::format("seed {}, on {} hosts:\n{}", seed, settings.hosts, job_as_toml(order.job)));
  const Record reference = undisturbed(order, seed);
  Audit audit(world, order, &reference);
  train(world, order, settings, audit, true);
  return audit.verdict();
}

}  // namespace

std::vector<Fault> faults() {
  using enum Fault;
  return common_faults_and(
      {kCrashLoop, kKillRun, kCorruptCheckpoint, kResizeJob, kStopJob, kStopAndDrainAll, kFlipBit});
}

Verdict simulate(const JobMaker& jobs, std::uint64_t seed, Scheduler::Detail detail) {
  return judged([&] { return disturbed(jobs, seed, detail); });
}

StepTraffic measure_traffic(Job job) {
  job.train.epochs = 0;
  job.train.steps = 3;  // The second step's pushes carry the third's pulls.
  const JobOrder order = JobMaker::order_for(std::move(job));
  World world(0);
  std::map<const Process*, Traffic> traffic;
  std::uint64_t all_bytes = 0;
  world.fabric.on_delivery = [&](const Delivery& delivery) {
    if (delivery.step != 1) return;
    all_bytes += delivery.bytes;
    for (const Process* process : {&delivery.from, &delivery.to}) {
      ++traffic[process].messages;
      traffic[process].bytes += delivery.bytes;
    }
  };
  std::optional<event::Ended> ended;
  Cluster cluster(world, order, {.hosts = order.job.cluster.workers + 1},
                  {.on_event = [&](const JobEvent& event) {
                    if (const auto* end = std::get_if<event::Ended>(&event)) ended = *end;
                  }});
  cluster.resume();
  ThreadPool(1).run([&] {
    while (!ended && world.scheduler.run_next()) continue;
  });
  if (!ended || !ended->checkpoint)
    throw ended && ended->error ? *ended->error : failure("the job did not finish");

  StepTraffic result{{}, traffic[cluster.coordinator()], all_bytes, ended->checkpoint->fingerprint};
  for (const Process* worker : cluster.members()) {
    result.busiest_worker = {std::max(result.busiest_worker.messages, traffic[worker].messages),
                             std::max(result.busiest_worker.bytes, traffic[worker].bytes)};
  }
  return result;
}

}  // namespace lockstep::sim::jobs
