#pragma once

#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "base/storage/descriptor.h"

namespace lockstep::storage {

// Holds the lock until the descriptor closes. False only if another holds it for all of `patience`: some
// network file systems cannot lock, and that is no reason to stop.
inline bool lock_unless_held(const Descriptor& file, std::chrono::milliseconds patience = {}) {
  constexpr std::chrono::milliseconds kPause{50};
  for (; ::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; patience -= kPause) {
    if (patience < kPause) return false;
    std::this_thread::sleep_for(kPause);
  }
  return true;
}

}  // namespace lockstep::storage
