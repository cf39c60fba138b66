#pragma once

#include <cstdint>

#include "transport/messages/messages.h"

namespace lockstep::fuzz {

// Changes one number, text, array or list of the message, which stays well formed. `place` says which, and
// `how` says how.
void spoil(Message& message, std::size_t place, std::uint32_t how);

}  // namespace lockstep::fuzz
