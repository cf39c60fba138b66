#include "cli/commands/plan.h"

#include <fmt/format.h>

#include <set>

#include "api/evaluation/reports.h"
#include "api/follow/file_watch.h"
#include "api/run/local_cluster.h"
#include "api/run/prepared_job.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "devices/thread_pool.h"
#include "job/keys/keys.h"
#include "job/plan/forecast.h"

namespace lockstep {
namespace {

plan::WorkerShape shape_of(const ClusterSettings& cluster, bool gpu) {
  return {cluster.workers, run::threads_of_each(cluster), std::max<std::uint64_t>(cluster.devices, 1), gpu,
          gpu || cpu_kernels()->precision_for(Precision::kBf16) == Precision::kBf16};
}

std::uint64_t whole_number(double amount) { return static_cast<std::uint64_t>(std::llround(amount)); }

class PlanReport {
 public:
  PlanReport(const run::PreparedJob& prepared, const plan::Machine& machine)
      : job_(prepared.job),
        machine_(machine),
        shape_(shape_of(job_.cluster, machine.has_gpus())),
        forecaster_(job_, prepared.dataset, *prepared.graph, machine) {
    add_machine();
    add_layers();
    add_tables();
    add_scaling();
    add_step();
  }

  Json json = Json::object();
  std::string text;

 private:
  void add_machine() {
    const plan::Rates& rates = machine_.rates;
    const plan::Link& link = machine_.link;
    json["machine"] = {{"name", machine_.name},
                       {"flops_per_s", rates.product_flops},
                       {"memory_bytes_per_s", rates.memory_bytes},
                       {"link_bytes_per_s", link.bytes_per_second},
                       {"link_latency_us", link.latency_seconds * 1e6}};
    text += fmt::format("{}: {} and {} for each {}; links carry {}, after {:.3g} us\n\n", machine_.name,
                        in_units(rates.product_flops, "flop/s"), in_units(rates.memory_bytes, "B/s"),
                        shape_.gpu ? "GPU" : "core", in_units(link.bytes_per_second, "B/s"),
                        link.latency_seconds * 1e6);
  }

  void add_layers() {
    const auto lanes = static_cast<double>(job_.train.lanes);
    const auto add_row = [&](const std::string& name, std::uint64_t weights, double flops, double bytes,
                             double kept, double time) {
      text += fmt::format("{:<28} {:>14} {:>12} {:>10} {:>10} {:>9.3f}\n", name, with_commas(weights),
                          in_units(flops, "flop"), in_units(bytes, "B"), in_units(kept, "B"), time * 1e3);
    };
    text += fmt::format("{:<28} {:>14} {:>12} {:>10} {:>10} {:>9}\n", "layer", "weights", "products",
                        "traffic", "kept/lane", shape_.gpu ? "GPU ms" : "core ms");
    std::uint64_t weights = 0;
    std::array<double, 4> total{};
    for (const plan::LayerCost& layer : forecaster_.layers()) {
      const std::array<double, 4> row{layer.lane.flops() * lanes, layer.lane.bytes() * lanes,
                                      layer.kept_bytes, forecaster_.seconds_of(layer) * lanes};
      add_row(quoted_text(layer.name), layer.weights, row[0], row[1], row[2], row[3]);
      json["layers"].push_back({{"name", layer.name},
                                {"weights", layer.weights},
                                {"flops", whole_number(row[0])},
                                {"memory_bytes", whole_number(row[1])},
                                {"kept_bytes", whole_number(row[2])},
                                {"ms", row[3] * 1e3}});
      weights += layer.weights;
      std::ranges::transform(total, row, total.begin(), std::plus());
    }
    add_row("a step", weights, total[0], total[1], total[2], total[3]);
    json["flops"] = whole_number(total[0]);
    json["memory_bytes"] = whole_number(total[1]);
  }

  void add_tables() {
    json["tables"] = Json::array();
    if (forecaster_.tables().empty()) return;
    text += fmt::format("\n{:<28} {:>14} {:>12} {:>10}\n", "table", "rows", "width", "size");
    for (const plan::TableSize& table : forecaster_.tables()) {
      const std::uint64_t bytes = table.rows * (table.row_bytes + sizeof(std::uint64_t));
      json["tables"].push_back(
          {{"name", table.name}, {"rows", table.rows}, {"width", table.width}, {"bytes", bytes}});
      text += fmt::format("{:<28} {:>14} {:>12} {:>10}\n", quoted_text(table.name), with_commas(table.rows),
                          table.width, in_units(static_cast<double>(bytes), "B"));
    }
  }

  void add_scaling() {
    text += fmt::format("\nIf each worker has {} of its own:\n{:>7} {:>10} {:>10} {:>12} {:>12} {:>6}\n",
                        counted(shape_.units(), shape_.gpu ? "GPU" : "core"), "workers", "step ms", "bound",
                        "memory each", "on the wire", "hops");
    std::set<std::uint64_t> sizes{shape_.workers};
    for (std::uint64_t size = 1; size <= keys::kMaxWorkers; size *= 2) sizes.insert(size);
    plan::WorkerShape shape = shape_;
    for (const std::uint64_t size : sizes) {
      shape.workers = size;
      const plan::Forecast step = forecaster_.on(shape);
      json["scaling"].push_back({{"workers", size},
                                 {"step_ms", step.seconds() * 1e3},
                                 {"bound", step.bound()},
                                 {"worker_bytes", whole_number(step.worker_bytes)},
                                 {"wire_bytes", whole_number(step.wire_bytes)}});
      text += fmt::format("{:>7} {:>10.3f} {:>10} {:>12} {:>12} {:>6}\n", with_commas(size),
                          step.seconds() * 1e3, step.bound(), in_units(step.worker_bytes, "B"),
                          in_units(step.wire_bytes, "B"), step.between_workers.hops);
    }
    text += fmt::format("The job has {}; workers beyond that only serve shards.\n",
                        counted(job_.train.lanes, "lane"));
  }

  void add_step() {
    const plan::Forecast step = forecaster_.on(shape_);
    const std::uint64_t threads = std::min(shape_.workers, job_.train.lanes) * shape_.threads;
    const double crowding = shape_.gpu || threads <= machine_.cores
                                ? 1
                                : static_cast<double>(threads) / static_cast<double>(machine_.cores);
    const double to_ms = crowding * 1e3;
    const auto axis = [](const plan::AxisTraffic& each) {
      return Json{{"bytes", whole_number(each.bytes)}, {"hops", each.hops}};
    };
    json.update(
        {{"workers", shape_.workers},
         {"step_ms", step.seconds() * to_ms},
         {"bound", step.bound()},
         {"parts_ms",
          {{"products", step.products * to_ms},
           {"memory", step.memory * to_ms},
           {"tables", step.tables * to_ms},
           {"links", step.links * to_ms}}},
         {"peak_bytes", whole_number(step.peak_bytes)},
         {"wire_bytes", whole_number(step.wire_bytes)},
         {"axes", {{"workers", axis(step.between_workers)}, {"devices", axis(step.between_devices)}}}});
    text += fmt::format(
        "\nOn {}{}: {} ms a step, bound by {} (products {}, memory {}, tables {}, links {});\n"
        "{} of memory in all, and {} on the wire a step.\n",
        counted(shape_.workers, "worker"), machine_.cores > 0 ? " here" : "",
        measured(step.seconds() * to_ms), step.bound(), measured(step.products * to_ms),
        measured(step.memory * to_ms), measured(step.tables * to_ms), measured(step.links * to_ms),
        in_units(step.peak_bytes, "B"), in_units(step.wire_bytes, "B"));
  }

  const Job& job_;
  const plan::Machine& machine_;
  plan::WorkerShape shape_;
  plan::Forecaster forecaster_;
};

}  // namespace

std::optional<Error> why_it_cannot_fit_here(const run::PreparedJob& prepared,
                                            const devices::LocalDevices& devices) {
  const ClusterSettings& cluster = prepared.job.cluster;
  return plan::why_it_cannot_fit(prepared.job, prepared.dataset, *prepared.graph,
                                 shape_of(cluster, cluster.device == DeviceChoice::kCuda),
                                 {plan::host_memory(), devices.gpu_bytes}, cluster.workers);
}

void plan_job(const JobSource& source, const PlanOptions& options, const Output& output) {
  Job job = read_job_file(source.path, source.overrides);
  plan::Machine machine;
  devices::LocalDevices devices;
  if (options.profile) {
    machine = plan::named_machine(*options.profile, job.train.precision);
  } else {
    devices = devices::choose_devices(job);
  }
  follow::expect_a_file(job);
  const run::PreparedJob prepared = run::prepare_job(std::move(job));
  if (!options.profile) machine = plan::measure_machine(prepared.job);
  if (options.link_gigabytes_per_second)
    machine.link.bytes_per_second = *options.link_gigabytes_per_second * 1e9;
  if (options.link_microseconds) machine.link.latency_seconds = *options.link_microseconds * 1e-6;

  PlanReport plan(prepared, machine);
  const std::optional<Error> refusal =
      options.profile ? plan::why_it_cannot_fit(prepared.job, prepared.dataset, *prepared.graph,
                                                shape_of(prepared.job.cluster, true), machine.room, 1)
                      : why_it_cannot_fit_here(prepared, devices);
  plan.json["fits"] = !refusal;
  if (refusal) plan.text += fmt::format("But {}.\n  fix: {}\n", refusal->cause(), refusal->remedy());
  for (const std::string& warning : prepared.job.warnings) log_line("warning: " + warning);
  report(output, plan.json, plan.text);
}

}  // namespace lockstep
