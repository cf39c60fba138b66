#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "devices/device.h"

namespace lockstep {

// Bytes in one rank's memory, and room for them in another's or its own. An end in another process is empty.
struct Transfer {
  std::size_t from = 0;
  std::size_t to = 0;
  Bytes source;
  Bytes target;
};

// Moves bytes between devices, and does no arithmetic. Safe from any thread.
class Carrier {
 public:
  virtual ~Carrier() = default;

  // The transfers come after all work issued to their devices so far, and before any issued after it returns.
  // No target overlaps another target or a source. Two processes list those between them in the same order.
  virtual void carry(std::span<const Transfer> transfers) = 0;
};

// For ranks that are all in this process. Bytes between two GPUs go through the host's memory.
std::unique_ptr<Carrier> copying_carrier(std::vector<std::shared_ptr<Device>> devices);

// When to stop waiting for other ranks. The timeout counts from the start of each call.
struct Patience {
  std::chrono::milliseconds timeout = std::chrono::minutes(1);
  std::stop_token stop;
};

// Makes carriers between GPUs. They work on streams of their own, so a late rank holds up no kernel. A call
// returns once its bytes have arrived, or throws when NCCL reports a fault or patience runs out. The carrier
// is then aborted, and every later call throws: make another, with a new id. Destroying one aborts it too.
class Nccl {
 public:
  virtual ~Nccl() = default;

  // Names a new group. One rank makes it, and sends it to the others.
  virtual std::string unique_id() = 0;
  // As one rank of several processes. It returns once all have joined. No two ranks may share a GPU.
  virtual std::unique_ptr<Carrier> join(const std::string& id, std::size_t rank, std::size_t ranks,
                                        std::shared_ptr<Device> gpu, const Patience& patience) = 0;
  // As all the ranks.
  virtual std::unique_ptr<Carrier> connect(const std::vector<std::shared_ptr<Device>>& gpus,
                                           const Patience& patience) = 0;
};

// Throws an Error that says why not: the build has no NCCL, or the library is missing or too old.
std::shared_ptr<Nccl> load_nccl();

// NCCL's sockets take any caller, so this sets its variables to open none beyond loopback, whatever the
// site's say. Call it before NCCL loads, and while the process has one thread.
void keep_nccl_on_loopback();

}  // namespace lockstep
