#pragma once

#include <cstdint>
#include <optional>
#include <string>

// What UCX may carry a connection over.
namespace lockstep::ucx {

enum class Medium : std::uint8_t { kSharedMemory, kRdma, kTcp };

// The media that one process will use.
struct Media {
  // Those that this machine has, and the site's UCX_TLS allows. UCX's TCP lets whoever reaches it write to
  // the process's memory, so it is only for a trusted network.
  static Media of_this_process(bool trusted_network);

  std::string locality;  // Equal for processes that can share memory; empty if this one will not.
  bool rdma = false;
  bool tcp = false;
};

// Both ends come to the same answer.
std::optional<Medium> best_common_medium(const Media& one, const Media& other);

// As a UCX_TLS list: the medium's transports that the site's own UCX_TLS allows. It may be empty.
std::string ucx_transports(Medium medium);

}  // namespace lockstep::ucx
