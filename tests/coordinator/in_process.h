#pragma once

#include <memory>

#include "coordinator/job/job_order.h"
#include "ops/mesh/device_group.h"

namespace lockstep::testing {

// Reads the job's data, and fills in its defaults.
JobOrder order_for(Job job);

// Runs the real coordinator and workers on this thread, over UCX, and returns the last checkpoint. Every
// worker has these devices.
checkpoint::Checkpoint train(const JobOrder& order, const DeviceGroup& devices);
inline checkpoint::Checkpoint train(const JobOrder& order, const std::shared_ptr<Kernels>& kernels) {
  return train(order, DeviceGroup({kernels}));
}

}  // namespace lockstep::testing
