#include "api/devices/device_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/log.h"
#include "base/text.h"

namespace lockstep::devices {
namespace {

std::string device_line(const std::string& processor, const std::optional<Error>& why_no_gpu) {
  return "device: " + processor + (why_no_gpu ? ", because " + why_no_gpu->cause() : "");
}

LocalDevices on_the_cpu(ClusterSettings& cluster, const std::optional<Error>& why_no_gpu) {
  cluster.device = DeviceChoice::kCpu;
  return {std::vector<std::string>(cluster.workers, "cpu"), 0,
          device_line(open_cpu()->processor(), why_no_gpu)};
}

std::vector<std::string> gpus_in_turn(std::uint64_t workers, std::uint64_t each, std::uint64_t gpus) {
  std::vector<std::string> names(workers, "cuda");
  for (std::uint64_t taken = 0; taken < workers * each; ++taken)
    names[taken / each] += fmt::format("{}{}", taken % each == 0 ? ':' : ',', taken % gpus);
  return names;
}

}  // namespace

std::optional<Error> why_there_is_no_gpu() {
  try {
    if (cuda_device_count() == 0) open_cuda(0);
  } catch (const Error& error) {
    return error;
  }
  return {};
}

// A CPU is not probed, which would only add to the time of every run: each worker tests its own device
// anyway.
LocalDevices choose_devices(Job& job) {
  ClusterSettings& cluster = job.cluster;
  if (cluster.device == DeviceChoice::kCpu) return on_the_cpu(cluster, {});
  const auto without_gpus = [&](const Error& why) {
    if (cluster.device == DeviceChoice::kAuto) return on_the_cpu(cluster, why);
    throw Error(why.kind(), job.origin_of("cluster.device"), why.cause(), why.remedy());
  };
  if (const std::optional<Error> why = why_there_is_no_gpu()) return without_gpus(*why);

  const auto gpus = static_cast<std::uint64_t>(cuda_device_count());
  const std::uint64_t each = std::max<std::uint64_t>(cluster.devices, 1);
  LocalDevices devices{gpus_in_turn(cluster.workers, each <= gpus ? each : 1, gpus), UINT64_MAX};
  const std::set<std::string> distinct(devices.by_worker.begin(), devices.by_worker.end());
  std::set<std::string> processors;
  for (const DeviceReport& report : probe_devices({distinct.begin(), distinct.end()})) {
    if (report.error) return without_gpus(*report.error);
    processors.insert(report.processor);
    devices.gpu_bytes =
        std::min(devices.gpu_bytes, report.gpu_bytes / ceil_div(cluster.workers * each, gpus));
  }
  if (each > gpus) {
    throw bad_input(job.origin_of("cluster.devices"),
                    fmt::format("cluster.devices = {}, and this machine has {}", each, counted(gpus, "GPU")));
  }
  cluster.device = DeviceChoice::kCuda;
  devices.log_line = device_line(fmt::format("{}", fmt::join(processors, "; ")), {});
  return devices;
}

std::shared_ptr<Kernels> open_gpu_for_scoring(const std::string& name) {
  if (name == "cpu" || (name == "auto" && why_there_is_no_gpu())) return nullptr;
  if (name.find(',') != std::string::npos)
    throw bad_input({"--device"}, "a model is scored on one device", "name one, such as cuda:0");
  if (name != "auto") check_device_name(name);
  const ChosenDevice chosen = [&] {
    try {
      return choose_device(name);
    } catch (const Error& error) {
      throw Error(error.kind(), {"--device " + name}, error.cause(), "use --device cpu");
    }
  }();
  log_line(chosen.log_line);
  return chosen.report.kind == "cpu" ? nullptr : open_devices(chosen.report.name).group.kernels(0);
}

ChosenDevice choose_device(const std::string& name) {
  DeviceReport report = probe_devices({name == "auto" ? "cuda:0" : name})[0];
  const std::optional<Error> why_no_gpu = name == "auto" ? report.error : std::nullopt;
  if (why_no_gpu) report = probe_devices({"cpu"})[0];
  if (report.error) throw Error(*report.error);
  return {report, device_line(report.processor, why_no_gpu)};
}

}  // namespace lockstep::devices
