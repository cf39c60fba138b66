#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "transport/sockets/socket_address.h"
#include "transport/ucx/medium.h"

namespace lockstep::ucx {

// Throws "cannot ACTION: <the status's text>" unless the status is UCS_OK.
void check_ucx(ucs_status_t status, std::string_view action);

// UCX, set up for one medium and no other.
class UcxContext {
 public:
  // What one slot of a shared-memory queue holds.
  static constexpr std::size_t kSlotBytes = std::size_t{32} << 10;

  // Over TCP, it opens ports only on the interface that has the address `local`. For shared memory,
  // `queue_folder` must exist now and whenever a worker is made.
  UcxContext(Medium medium, const sockets::SocketAddress& local, const std::string& queue_folder);
  UcxContext(const UcxContext&) = delete;
  UcxContext& operator=(const UcxContext&) = delete;
  ~UcxContext() { ucp_cleanup(context_); }

  ucp_context_h get() const { return context_; }
  Medium medium() const { return medium_; }

 private:
  Medium medium_;
  ucp_context_h context_ = nullptr;
};

}  // namespace lockstep::ucx
