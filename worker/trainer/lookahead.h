#pragma once

#include <cstdint>

#include "store/staleness.h"

namespace lockstep {

// How far a job's work may run ahead of its commits.
struct Lookahead {
  static constexpr std::uint64_t kAsyncWindow = 8;

  explicit Lookahead(Staleness staleness)
      : window(staleness.async ? kAsyncWindow : staleness.steps),
        pulling(staleness.async ? 1 : staleness.steps),
        loading(window + pulling + 2) {}

  std::uint64_t window;   // An owner that has committed s steps answers pulls up to step s + window.
  std::uint64_t pulling;  // A worker pulls for step s + pulling + 1 when it pushes step s.
  std::uint64_t loading;  // After s commits, a worker has read no samples of step s + loading or later.
};

}  // namespace lockstep
