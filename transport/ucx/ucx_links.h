#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "transport/ucx/queue_folder.h"
#include "transport/ucx/ucx_link.h"

namespace lockstep::ucx {

// Where a network's connections get their UCX links. UCX is not started until one asks.
class UcxLinks {
 public:
  UcxLinks(EventLoop& loop, Media media, Duration linger)
      : loop_(loop), media_(std::move(media)), linger_(linger) {}

  const Media& media() const { return media_; }
  // `local` is this end of the connection's socket. Throws if the medium cannot serve.
  std::unique_ptr<UcxLink> open(Medium medium, const sockets::SocketAddress& local, Task on_activity);

 private:
  EventLoop& loop_;
  Media media_;
  Duration linger_;
  std::string queue_folder_ = QueueFolder::new_path();
  // By medium, and for TCP by host. Null for one that would not start.
  std::map<std::pair<Medium, std::string>, std::shared_ptr<const UcxContext>> contexts_;
};

}  // namespace lockstep::ucx
