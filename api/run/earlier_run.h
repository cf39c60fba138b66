#pragma once

#include <cstdint>

namespace lockstep::run {

// What to do when the output folder already holds a run.
enum class EarlierRun : std::uint8_t {
  kRefuse,
  kResume,
  kReplace,
  kTakeOver,  // As kResume, but its workers may live on, ahead of its checkpoints, so its log is kept.
};

}  // namespace lockstep::run
