#pragma once

#include <span>

#include "worker/shard_server/protocol.h"

namespace lockstep::servers {

// What fenced servers can go on from.
struct Settlement {
  std::map<TensorId, std::uint64_t> steps;
  std::vector<SlotSet> keep;  // For each report, the slots of which it can have every tensor at its step.
};

// A step is committed only when every server has its sum, so one that any of them applied, all can finish. So
// can one that all have, though none was told. Reports of servers that are out of date must be empty.
Settlement find_settlement(std::span<const Listed> tensors, std::span<const Holdings> reports);

}  // namespace lockstep::servers
