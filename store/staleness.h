#pragma once

#include <cstdint>

namespace lockstep {

// How many steps old the weights are that a step reads.
struct Staleness {
  std::uint64_t steps = 0;
  bool async = false;  // Whatever the owners hold at the time, which no other run can repeat.
};

}  // namespace lockstep
