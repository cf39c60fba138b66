#include "transport/ucx/ucx_links.h"

#include <sys/eventfd.h>

#include "base/error.h"

namespace lockstep::ucx {

std::unique_ptr<UcxLink> UcxLinks::open(Medium medium, const sockets::SocketAddress& local,
                                        Task on_activity) {
  // A link takes half a dozen, and the lowest that is free tells about how many are in use.
  if (const storage::Descriptor lowest(eventfd(0, EFD_CLOEXEC));
      !lowest.is_open() || lowest.get() > sysconf(_SC_OPEN_MAX) / 2)
    throw failure("half of the process's descriptors are in use");
  std::optional<QueueFolder> folder;
  if (medium == Medium::kSharedMemory) folder.emplace(queue_folder_);
  const auto [entry, is_new] = contexts_.try_emplace({medium, medium == Medium::kTcp ? local.host() : ""});
  if (is_new) entry->second = std::make_shared<UcxContext>(medium, local, queue_folder_);
  if (!entry->second) throw failure("UCX did not start");
  return std::make_unique<UcxLink>(loop_, entry->second, linger_, std::move(on_activity));
}

}  // namespace lockstep::ucx
