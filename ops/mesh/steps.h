#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/mesh/schedule.h"
#include "ops/mesh/shards.h"
#include "ops/mesh/trace.h"

// A flow as launches of kernels and as collectives, for one mesh.
namespace lockstep::sharding {

// Where a buffer is found: the first are the arguments, and then each step has one.
using Slot = size_t;

// What a step is given on one bank.
struct Launch {
  Kernels& kernels;
  size_t bank = 0;
  std::span<float* const> buffers;  // By slot.
  float* y = nullptr;
};

struct Step {
  std::vector<Slot> reads;
  size_t floats = 0;  // Of its result, on one bank.
  size_t work = 0;    // As so many floats of an elementwise loop.
  // A step has one of these, or neither if it only waits for what it reads.
  std::function<void(const Launch&)> launch;
  std::shared_ptr<const MoveSchedule> schedule;

  std::vector<size_t> members;  // Of the schedule's groups.
  std::vector<Slot> after;      // Steps that it waits for without reading them.
};

struct Steps {
  size_t arguments = 0;
  std::vector<Step> steps;
  std::vector<Slot> results;
};

Steps lower_to_steps(const Devices& devices, const Flow& flow, size_t arguments);

}  // namespace lockstep::sharding
