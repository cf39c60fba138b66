#include "api/devices/device_probe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "base/text.h"
#include "actors/child_link.h"

namespace lockstep {
namespace {

// Long enough for a driver to compile the kernels for a GPU that is newer than the build.
constexpr std::chrono::seconds kProbeTime{180};

// None for the CPU.
std::vector<int> gpu_ordinals(const std::string& name) {
  if (name == "cpu") return {};
  const std::string list = name == "cuda" ? "cuda:0" : name;
  std::vector<int> ordinals;
  for (std::size_t at = list.find(':'); at != std::string::npos; at = list.find(',', at + 1))
    std::from_chars(list.data() + at + 1, list.data() + list.size(), ordinals.emplace_back(-1));
  if (ordinals.empty() || std::ranges::min(ordinals) < 0 ||
      list != fmt::format("cuda:{}", fmt::join(ordinals, ","))) {
    throw bad_input({"--device"}, "there is no device " + quoted_text(name),
                    "use auto, cpu, cuda, cuda:N, or several as cuda:0,1");
  }
  if (!std::has_single_bit(ordinals.size())) {
    throw bad_input({"--device"}, fmt::format("a worker has a power of two of GPUs, not {}", ordinals.size()),
                    "start a worker for each");
  }
  return ordinals;
}

ArithmeticClasses classes_of(const std::shared_ptr<Kernels>& kernels, const std::string& title) {
  try {
    return self_test(kernels);
  } catch (const Error& error) {
    throw Error(error.kind(), {}, fmt::format("{} fails its self-test: {}", title, error.cause()),
                error.remedy().empty() ? "use another device, and have this one and its libraries checked"
                                       : error.remedy());
  }
}

// A probe's child, and what it has said so far.
struct Probe {
  DeviceReport report;
  std::unique_ptr<ChildLink> child;

  bool has_answered() const { return report.error || !report.kind.empty(); }

  void hear(const Json& event) {
    if (event.at("event") == "log") return report.warnings.push_back(event.at("message"));
    if (event.contains("error")) {
      report.error = error_from(event.at("error"));
      return;
    }
    event.at("kind").get_to(report.kind);
    event.at("processor").get_to(report.processor);
    event.at("library").get_to(report.library);
    event.at("gpu_bytes").get_to(report.gpu_bytes);
    event.at("precisions").get_to(report.precisions);
    event.at("classes").get_to(report.classes);
    event.at("test_seconds").get_to(report.test_seconds);
  }

  void end(const std::string& how) {
    child.reset();
    if (!has_answered())
      report.error = failure(fmt::format("the process that tests {} {}", report.name, how));
  }
};

}  // namespace

void check_device_name(const std::string& name) { gpu_ordinals(name); }

TestedDevices open_devices(const std::string& name) {
  const std::vector<int> ordinals = gpu_ordinals(name);
  TestedDevices tested{ordinals.empty() ? DeviceGroup::cpus(1) : DeviceGroup::gpus(ordinals)};
  const auto began = std::chrono::steady_clock::now();
  tested.classes =
      classes_of(tested.group.kernels(0), ordinals.empty() ? "the CPU" : fmt::format("GPU {}", ordinals[0]));
  tested.test_seconds = seconds(std::chrono::steady_clock::now() - began);
  for (std::size_t rank = 1; rank < ordinals.size(); ++rank) {
    const std::shared_ptr<Kernels>& kernels = tested.group.kernels(rank);
    if (classes_of(kernels, fmt::format("GPU {}", ordinals[rank])) == tested.classes) continue;
    throw bad_input({},
                    fmt::format("GPU {} ({}) and GPU {} ({}) give different bits", ordinals[0],
                                tested.group.kernels(0)->processor(), ordinals[rank], kernels->processor()),
                    "give a worker GPUs of one model");
  }
  return tested;
}

std::vector<DeviceReport> probe_devices(const std::vector<std::string>& names) {
  EventLoop loop;
  std::vector<Probe> probes(names.size());
  std::size_t running = probes.size();
  for (std::size_t i = 0; i < names.size(); ++i) {
    Probe& probe = probes[i];
    probe.report.name = names[i];
    probe.child = std::make_unique<ChildLink>(
        loop, "probe", names[i], Json{{"device", names[i]}},
        [&probe](const Json& event) { probe.hear(event); },
        [&](const std::string& how) {
          probe.end(how);
          if (--running == 0) loop.stop();
        });
  }
  loop.after(kProbeTime, [&] { loop.stop(); });
  loop.run();

  std::vector<DeviceReport> reports;
  for (Probe& probe : probes) {
    probe.end(fmt::format("has not ended in {} s", kProbeTime.count()));
    reports.push_back(std::move(probe.report));
  }
  return reports;
}

void serve_as_probe(const Json& brief) {
  keep_nccl_on_loopback();
  const TestedDevices tested = open_devices(brief.at("device"));
  const Kernels& kernels = *tested.group.kernels(0);
  Json said = {{"kind", kernels.device().kind()}, {"processor", kernels.processor()},
               {"library", kernels.library()},    {"gpu_bytes", kernels.device().own_bytes()},
               {"classes", tested.classes},       {"test_seconds", tested.test_seconds}};
  for (const auto& [precision, its_class] : tested.classes) {
    if (kernels.precision_for(precision) == precision) said["precisions"].push_back(precision);
  }
  tell_parent("probed", said);
}

}  // namespace lockstep
