#pragma once

#include <optional>
#include <span>
#include <vector>

#include "transport/messages/messages.h"

namespace lockstep {

// A step that fenced workers can go on from.
struct Recovery {
  message::Tally tally;
  // For each report: the verdicts that take that worker's state there, or nothing if none can.
  std::vector<std::optional<std::vector<message::Verdict>>> catch_up;
};

// The latest step at which the workers can have every slot between them. A step is committed only when every
// holder has its gradient, so one that any of them applied, all can finish.
// `ran` and `verdicts` are what the coordinator remembers, which after a restart is nothing.
std::optional<Recovery> find_recovery(std::span<const message::Fenced> reports, std::uint32_t ran,
                                      std::span<const message::Verdict> verdicts);

}  // namespace lockstep
