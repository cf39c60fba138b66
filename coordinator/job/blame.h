#pragma once

#include <optional>
#include <span>
#include <string>

#include "transport/messages/messages.h"

// Who holds up a step. `waits` are by rank, and name ranks even for gradients.
namespace lockstep {

struct Blame {
  std::uint32_t rank = 0;
  std::string cause;
};

// For a job in which nobody has anything to do. Later waits follow from the earliest, so only those count,
// and the member at an end of most of them is the one that is cut off.
std::optional<Blame> blame_for_deadlock(std::span<const message::Wait> waits,
                                        std::span<const std::string> names);

// The earliest thing, from `step` on, that another member lacks from this one; empty if there is none.
std::string awaited_from(std::uint32_t rank, std::span<const message::Wait> waits, std::uint64_t step);

}  // namespace lockstep
