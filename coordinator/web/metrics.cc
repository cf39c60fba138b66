#include "coordinator/web/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "coordinator/web/exposition.h"

namespace lockstep::web {
namespace {

constexpr double kPerMillisecond = 1000;

struct JobMetric {
  const char* field;
  const char* name;
  const char* help;
  double divisor = 1;
};

constexpr std::array kJobMetrics{
    JobMetric{"steps", "job_steps", "Steps done. A recovery can lower it."},
    JobMetric{"total_steps", "job_planned_steps", "Steps in the whole job."},
    JobMetric{"samples", "job_samples", "Samples trained on."},
    JobMetric{"loss", "job_loss", "Recent training loss."},
    JobMetric{"step_ms", "job_step_seconds", "Wall time of a step.", kPerMillisecond},
    JobMetric{"samples_per_s", "job_samples_per_second", "Training speed."},
    JobMetric{"workers", "job_workers", "Workers that the job has."},
    JobMetric{"wanted_workers", "job_wanted_workers", "Workers that the job wants."},
    JobMetric{"recoveries", "job_recoveries_total", "Recoveries from a fault."},
    JobMetric{"steps_redone", "job_redone_steps_total", "Steps done again after faults."},
};

// Null if there is none.
const Json& field(const Json& object, const std::string& name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

void add_queue(Exposition& out, const Json& overview) {
  out.family("jobs", "Jobs in each state.");
  for (const auto& count : field(overview, "counts").items()) {
    out.sample({label("state", count.key())}, count.value());
  }
  const Json& now = field(overview, "now");
  double longest = 0;
  for (const Json& job : field(overview, "jobs")) {
    const Json& submitted = field(job, "submitted");
    if (field(job, "state") != "queued" || !submitted.is_number() || !now.is_number()) continue;
    longest = std::max(longest, now.get<double>() - submitted.get<double>());
  }
  out.family("oldest_queued_job_age_seconds", "Age of the oldest job among the next 200 in the queue.");
  out.sample({}, longest);
}

void add_nodes(Exposition& out, const Json& nodes) {
  out.family("nodes", "Connected workers in each state.");
  for (const char* state : {"idle", "busy", "draining"}) {
    const auto in_state = [&](const Json& node) { return field(node, "state") == state; };
    out.sample({label("state", state)}, std::count_if(nodes.begin(), nodes.end(), in_state));
  }
  out.family("node_info", "A connected worker.");
  for (const Json& node : nodes) {
    out.sample({label("node", field(node, "name")), label("host", field(node, "host")),
                label("device", field(node, "device"))},
               1);
  }
}

void add_running_jobs(Exposition& out, const Json& jobs) {
  // Prometheus keeps the label "job" for itself.
  std::vector<std::pair<std::string, const Json*>> running;
  for (const Json& job : jobs) {
    const Json& state = field(job, "state");
    if (state == "running" || state == "cancelling")
      running.emplace_back(label("job_id", field(job, "id")), &job);
  }
  out.family("job_info", "A running job.");
  for (const auto& [id, job] : running) out.sample({id, label("name", field(*job, "name"))}, 1);
  for (const JobMetric& metric : kJobMetrics) {
    out.family(metric.name, metric.help);
    for (const auto& [id, job] : running) out.sample({id}, field(*job, metric.field), metric.divisor);
  }
  out.family("step_phase_seconds", "Time that a worker spends in each phase of a recent step.");
  for (const auto& [id, job] : running) {
    for (const Json& times : field(*job, "times")) {
      for (const std::string phase : {"data", "pull", "compute", "reduce", "waiting"}) {
        out.sample({id, label("node", field(times, "node")), label("phase", phase)},
                   field(times, phase + "_ms"), kPerMillisecond);
      }
    }
  }
}

}  // namespace

std::string prometheus_text(const Json& overview) {
  Exposition out;
  out.family("build_info", "The coordinator's build.");
  out.sample({label("build", field(overview, "build"))}, 1);
  out.family("start_time_seconds", "When the coordinator started, in Unix time.");
  out.sample({}, field(overview, "started"));
  add_queue(out, overview);
  add_nodes(out, field(overview, "nodes"));
  add_running_jobs(out, field(overview, "jobs"));
  return out.text();
}

}  // namespace lockstep::web
