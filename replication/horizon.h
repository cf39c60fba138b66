#pragma once

#include <chrono>
#include <cstdint>

#include "job/job.h"

// The rhythms on which coordinators and workers agree.
namespace lockstep {

inline constexpr std::chrono::milliseconds kHeartbeatEvery{250};
// A disk may honestly stand still for this many times cluster.stall_after.
inline constexpr int kDiskAllowance = 5;

// How far work may run ahead of the commits.
struct Horizon {
  static constexpr std::uint64_t kAsyncWindow = 8;

  explicit Horizon(Staleness staleness)
      : window(staleness.async ? kAsyncWindow : staleness.steps),
        lead(staleness.async ? 1 : staleness.steps),
        loading(window + lead + 2) {}

  std::uint64_t window;   // An owner that has committed s steps answers pulls up to step s + window.
  std::uint64_t lead;     // A worker pulls for step s + lead + 1 when it pushes step s,
  std::uint64_t loading;  // and after s commits it has read the samples of no step from s + loading on.
};

// A hash is taken on the host, which from a GPU is too slow for every step.
inline bool has_fingerprint(const Job& job, std::uint64_t step) {
  constexpr std::uint64_t kStepsApartOnGpu = 32;
  return job.cluster.device != DeviceChoice::kCuda || (step + 1) % kStepsApartOnGpu == 0;
}

}  // namespace lockstep
