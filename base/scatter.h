#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace lockstep {

// Scatters the bits of an id, one to one (the SplitMix64 finaliser), so that 1, 2, 3 spread like hashes.
LOCKSTEP_HOST_DEVICE constexpr std::uint64_t scatter(std::uint64_t id) {
  id = (id ^ (id >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  id = (id ^ (id >> 27U)) * 0x94d049bb133111ebULL;
  return id ^ (id >> 31U);
}

}  // namespace lockstep
