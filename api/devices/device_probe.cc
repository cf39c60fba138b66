#include "api/devices/device_probe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>

#include "actors/event_loop.h"
#include "base/text.h"
#include "transport/messages/child_messages.h"

namespace lockstep::devices {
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
  std::unique_ptr<Child> process;

  bool has_answered() const { return report.error || !report.kind.empty(); }

  void hear(const child::Report& said) {
    if (const auto* logged = std::get_if<child::Logged>(&said)) report.warnings.push_back(logged->message);
    if (const auto* failed = std::get_if<child::Failed>(&said)) report.error = failed->error;
    const auto* probed = std::get_if<child::Probed>(&said);
    if (probed == nullptr) return;
    report.kind = probed->kind;
    report.processor = probed->processor;
    report.library = probed->library;
    report.gpu_bytes = probed->gpu_bytes;
    for (const std::uint8_t precision : probed->precisions) report.precisions.push_back(Precision{precision});
    for (std::size_t i = 0; i < probed->classes.size(); ++i)
      report.classes[static_cast<Precision>(i)] = probed->classes[i];
    report.test_seconds = probed->test_seconds;
  }

  void end(const std::string& how) {
    process.reset();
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
  const std::unique_ptr<Supervisor> supervisor = make_supervisor(loop);
  std::vector<Probe> probes(names.size());
  std::size_t running = probes.size();
  for (std::size_t i = 0; i < names.size(); ++i) {
    Probe& probe = probes[i];
    probe.report.name = names[i];
    const auto on_exit = [&](const ChildExit& exit) {
      probe.end(exit.how);
      if (--running == 0) loop.stop();
    };
    probe.process = child::start(*supervisor, child::Probe{names[i]}, names[i],
                                 {[&probe](const child::Report& said) { probe.hear(said); }, on_exit});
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

void serve_as_probe(const std::string& name) {
  keep_nccl_on_loopback();
  const TestedDevices tested = open_devices(name);
  const Kernels& kernels = *tested.group.kernels(0);
  child::Probed probed{
      kernels.device().kind(),    kernels.processor(), kernels.library(), kernels.device().own_bytes(), {},
      class_list(tested.classes), tested.test_seconds};
  for (const auto& [precision, its_class] : tested.classes) {
    if (kernels.precision_for(precision) == precision)
      probed.precisions.push_back(static_cast<std::uint8_t>(precision));
  }
  child::report(probed);
}

}  // namespace lockstep::devices
