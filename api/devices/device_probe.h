#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/mesh/device_group.h"
#include "worker/trainer/self_test.h"

// No device is used before it has passed the self-test. A device's name is what --device takes, but for
// "auto".
namespace lockstep::devices {

struct TestedDevices {
  DeviceGroup group;
  ArithmeticClasses classes;
  double test_seconds = 0;  // Of the first device.
};

// Opens them in this process. Trying again cannot help if it throws bad_input.
TestedDevices open_devices(const std::string& name);

// Throws unless `name` has the form of a device's.
void check_device_name(const std::string& name);

struct DeviceReport {
  std::string name;
  std::optional<Error> error;         // Why it cannot be used.
  std::vector<std::string> warnings;  // Of slower ways that it fell back to.

  // The rest are of one that can be used.
  std::string kind;
  std::string processor;
  std::string library;
  std::uint64_t gpu_bytes = 0;
  std::vector<Precision> precisions;  // That it multiplies in.
  ArithmeticClasses classes;
  double test_seconds = 0;
};

// Has a child process open each, all at once. So this process holds none of a GPU's memory, and outlives a
// driver that crashes or hangs.
std::vector<DeviceReport> probe_devices(const std::vector<std::string>& names);
// What that child does.
void serve_as_probe(const std::string& name);

}  // namespace lockstep::devices
