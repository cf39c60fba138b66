#pragma once

#include <optional>
#include <string>

#include "api/devices/device_choice.h"
#include "api/run/prepared_job.h"
#include "cli/commands/commands.h"

namespace lockstep {

struct PlanOptions {
  std::optional<std::string> profile;  // Without one, this machine is measured.
  std::optional<double> link_gigabytes_per_second;
  std::optional<double> link_microseconds;
};

void plan_job(const JobSource& source, const PlanOptions& options, const Output& output);

// Takes the job as choose_devices() left it.
std::optional<Error> why_it_cannot_fit_here(const run::PreparedJob& prepared,
                                            const devices::LocalDevices& devices);

}  // namespace lockstep
