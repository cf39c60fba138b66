#pragma once

#include <atomic>
#include <memory>

#include "ops/mesh/carrier.h"

namespace lockstep::testing {

// What the stand-in for NCCL has seen, and how it behaves. It works on the fake CUDA runtime, with a thread
// for each process. It holds its callers to NCCL's rules: it refuses a blocking communicator, a call outside
// a group or on a communicator in progress, and a GPU that is not the communicator's. A group's work reaches
// the streams only after some polls, and a send holds up its stream until the receive has begun on the other.
struct FakeNccl {
  std::atomic<int> communicators = 0;  // Started and not aborted.
  std::atomic<std::size_t> moved_bytes = 0;
  std::atomic<bool> reports_lost_ranks = false;  // Or else a peer of an aborted rank just waits.
};

inline FakeNccl fake_nccl;

// The real carrier, over the stand-in.
std::shared_ptr<Nccl> nccl_on_host();

}  // namespace lockstep::testing
