#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/devices/device_choice.h"
#include "api/evaluation/reports.h"
#include "base/text.h"
#include "base/units.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "devices/thread_pool.h"
#include "job/plan/machine.h"

namespace lockstep {
namespace {

Json classes_json(const devices::DeviceReport& report) {
  Json json = Json::object();
  for (const auto& [precision, its_class] : report.classes) json[name_of(precision)] = its_class;
  return json;
}

std::vector<std::string> precision_names(const devices::DeviceReport& report) {
  std::vector<std::string> names;
  names.reserve(report.precisions.size());
  for (const Precision precision : report.precisions) names.push_back(name_of(precision));
  return names;
}

Json device_json(const devices::DeviceReport& report) {
  Json json = {{"device", report.name}, {"ok", !report.error}};
  if (report.error) {
    json["error"] = report.error->cause();
  } else {
    json.update({{"processor", report.processor},
                 {"library", report.library},
                 {"precisions", precision_names(report)},
                 {"classes", classes_json(report)},
                 {"self_test_ms", std::round(report.test_seconds * 1e4) / 10}});
  }
  if (report.gpu_bytes > 0) json["memory_bytes"] = report.gpu_bytes;
  json["warnings"] = report.warnings;
  return json;
}

std::string device_text(const devices::DeviceReport& report) {
  std::string text = "\n" + report.name + ": ";
  if (report.error) {
    text += "cannot be used: " + report.error->cause() + "\n";
    if (!report.error->remedy().empty()) text += "  fix: " + report.error->remedy() + "\n";
  } else {
    text += fmt::format("passed the self-test in {:.0f} ms\n  processor: {}\n", report.test_seconds * 1e3,
                        report.processor);
    if (report.gpu_bytes > 0)
      text += "  memory: " + in_units(static_cast<double>(report.gpu_bytes), "B") + "\n";
    text += fmt::format("  matrix multiplication: {}{}\n", fmt::join(precision_names(report), ", "),
                        report.precisions.size() > 1 ? "; all but fp32 by " + report.library : "");
    for (const Precision precision : report.precisions)
      text += fmt::format("  {} class: {}\n", name_of(precision), report.classes.at(precision));
  }
  for (const std::string& warning : report.warnings) text += "  " + warning + "\n";
  return text;
}

}  // namespace

int examine_machine(const std::string& device, const Output& output) {
  const bool all = device == "auto";
  if (!all) devices::check_device_name(device);
  // In the order in which `auto` would take them.
  std::vector<devices::DeviceReport> reports;
  if (const int gpus = all ? cuda_device_count() : 0; gpus > 0) {
    std::vector<std::string> names(gpus);
    for (int gpu = 0; gpu < gpus; ++gpu) names[gpu] = fmt::format("cuda:{}", gpu);
    reports = devices::probe_devices(names);
  }
  // By itself, so that its time is its own.
  reports.push_back(devices::probe_devices({all ? "cpu" : device})[0]);
  const devices::DeviceReport& chosen = reports.front().error ? reports.back() : reports.front();
  const bool ok =
      std::ranges::none_of(reports, [](const devices::DeviceReport& each) { return each.error.has_value(); });

  Json json = {{"ok", ok},
               {"device", chosen.name},
               {"classes", classes_json(chosen)},
               {"build", build_name()},
               {"arithmetic", kArithmeticVersion},
               {"cores", available_cores()},
               {"memory_bytes", plan::host_memory()}};
  std::string text =
      fmt::format("lockstep {}, with version {} of the arithmetic\nmachine: {}, {} of memory\n", build_name(),
                  kArithmeticVersion, counted(available_cores(), "core"),
                  in_units(static_cast<double>(plan::host_memory()), "B"));
  if (const std::optional<Error> why = all ? devices::why_there_is_no_gpu() : std::nullopt) {
    json["no_gpu"] = why->cause();
    text += "no GPU: " + why->cause() + "\n";
  }
  for (const devices::DeviceReport& each : reports) {
    json["devices"].push_back(device_json(each));
    text += device_text(each);
  }
  if (all && !chosen.error)
    text += fmt::format("\nA worker with the device \"auto\" uses {}.\n", chosen.name);
  report(output, json, text);
  return ok ? 0 : 1;
}

}  // namespace lockstep
