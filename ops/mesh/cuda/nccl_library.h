#pragma once

#include <nccl.h>

#include <memory>

#include "ops/mesh/carrier.h"

namespace lockstep {

// NCCL's entry points. The library is large and may be absent, so it is loaded only for several GPUs.
struct NcclLibrary {
  static NcclLibrary load();

  decltype(&ncclGetErrorString) status_text = nullptr;
  decltype(&ncclGetUniqueId) unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) start = nullptr;
  decltype(&ncclCommGetAsyncError) state = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGroupStart) begin_group = nullptr;
  decltype(&ncclGroupEnd) end_group = nullptr;
  decltype(&ncclSend) send = nullptr;
  decltype(&ncclRecv) receive = nullptr;
};

std::shared_ptr<Nccl> nccl_from(const NcclLibrary& library);

}  // namespace lockstep
