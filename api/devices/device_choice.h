#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/devices/device_probe.h"
#include "job/job.h"

// Where `auto` is settled: on GPUs if they pass the self-test, and else on the CPU, with the reason.
namespace lockstep::devices {

// What a job's workers on this machine will open.
struct LocalDevices {
  std::vector<std::string> by_worker;  // As --device takes them.
  std::uint64_t gpu_bytes = 0;         // Of a GPU's memory, for each worker that shares it.
  std::string log_line;
};

// Also settles the job's cluster.device. Workers take the GPUs in turn.
LocalDevices choose_devices(Job& job);

struct ChosenDevice {
  DeviceReport report;
  std::string log_line;
};

// Takes what --device does. Throws if what it comes to cannot be used.
ChosenDevice choose_device(const std::string& name);

// The kernels of one GPU for this process itself, or null for the CPU. It takes what --device does, and logs
// the choice unless that is plainly the CPU.
std::shared_ptr<Kernels> open_gpu_for_scoring(const std::string& name);

// Why this process can see no GPU at all, if it cannot. It is quick, and opens none.
std::optional<Error> why_there_is_no_gpu();

}  // namespace lockstep::devices
