#pragma once

#include "tests/simulator/fabric.h"

namespace lockstep::sim {

// One seed's clock, disk and network.
struct World {
  explicit World(std::uint64_t seed, Scheduler::Detail detail = Scheduler::Detail::kNothing)
      : scheduler(seed, detail) {}

  Scheduler scheduler;
  Disk disk{scheduler};
  Fabric fabric{scheduler};
};

}  // namespace lockstep::sim
