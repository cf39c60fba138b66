#include "transport/ucx_links.h"

#include "base/error.h"

namespace lockstep {

std::unique_ptr<UcxLink> UcxLinks::open(Medium medium, const SocketAddress& local, Task on_activity) {
  std::optional<QueueFolder> folder;
  if (medium == Medium::kSharedMemory) folder.emplace(queue_folder_);
  const auto [entry, is_new] = contexts_.try_emplace({medium, medium == Medium::kTcp ? local.host() : ""});
  if (is_new) entry->second = std::make_shared<UcxContext>(medium, local, queue_folder_);
  if (!entry->second) throw failure("UCX did not start");
  return std::make_unique<UcxLink>(loop_, entry->second, linger_, std::move(on_activity));
}

}  // namespace lockstep
