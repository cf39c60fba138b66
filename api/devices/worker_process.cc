#include "api/devices/worker_process.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>

#include "actors/stop_signals.h"
#include "api/devices/device_probe.h"
#include "base/log.h"
#include "transport/tls_network.h"
#include "worker/trainer/worker.h"

namespace lockstep::devices {
namespace {

Engine::Fabric fabric_of(const Device& device) {
  const char* choice = std::getenv("LOCKSTEP_NCCL");
  if (device.serial().empty() || (choice != nullptr && std::string_view(choice) == "off")) return {};
  try {
    return {load_nccl(), device.serial()};
  } catch (const Error& absent) {
    log_debug(absent.cause());
    return {};
  }
}

std::uint64_t profiled_step() {
  const char* step = std::getenv("LOCKSTEP_PROFILE_STEP");
  return step == nullptr ? 0 : std::strtoull(step, nullptr, 10);
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int serve_as_member(const WorkerOptions& options, const tls::Token& token, const NetworkLayer& layer) {
  if (!options.trusted_network) keep_nccl_on_loopback();
  const std::string name = options.name.empty() ? fmt::format("worker-{}", getpid()) : options.name;
  const auto with_name = [&](const Error& error) {
    return Error(error.kind(), {name}, error.cause(), error.remedy());
  };
  const TestedDevices tested = [&] {
    try {
      return open_devices(options.device);
    } catch (const Error& error) {
      throw with_name(error);
    }
  }();
  const DeviceGroup& devices = tested.group;
  EventLoop loop;
  std::unique_ptr<Network> network =
      make_network(loop, token, {.trusted = options.trusted_network, .advertise = options.advertise});
  if (layer) network = layer(loop, std::move(network));
  Engine engine(loop, devices, options.threads > 0 ? options.threads : available_cores(),
                fabric_of(devices.device(0)));

  std::optional<Error> error;
  int status = 0;
  const auto worker = std::make_shared<Worker>(
      loop, *network, engine,
      Worker::Settings{name, options.coordinator, options.listen, host_name(), options.patience,
                       profiled_step(), class_list(tested.classes)},
      [&](const Worker::Left& left) {
        error = left.error;
        loop.stop();
      });
  Moment signalled_at;
  const EventLoop::Subscription signals = loop.on_signals(stop_signals(), [&](int number) {
    if (status == 0) {
      status = 128 + number;
      signalled_at = loop.now();
      worker->tell(Worker::Drain{});
    } else if (is_second_request(number, loop.now() - signalled_at)) {
      loop.stop();
    }
  });
  worker->tell(Worker::Join{});
  loop.run();
  if (error) throw with_name(*error);
  return status;
}

}  // namespace lockstep::devices
