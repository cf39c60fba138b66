#pragma once

#include <cstdint>
#include <functional>

#include "transport/messages/messages.h"

namespace lockstep {

// How a worker's actors reach the rest of their generation.
struct Outbox {
  std::function<void(std::uint32_t rank, Message)> to_member;
  std::function<void(Message)> to_coordinator;
};

}  // namespace lockstep
