#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/storage/files.h"
#include "tests/simulator/scheduler.h"

namespace lockstep::sim {

// The file system that all simulated hosts share. It promises what Files promises and no more: what a host
// wrote and did not sync is torn, zeroed or lost when that host loses power. Paths are absolute and plain.
class Disk {
 public:
  // Called before each change, with the path. It may throw.
  using Guard = std::function<void(const std::string& path)>;

  explicit Disk(Scheduler& scheduler) : scheduler_(scheduler) {}

  // The disk as one host sees it. It must not outlive this.
  std::unique_ptr<storage::Files> mount(std::size_t host, Guard guard = {});

  void lose_power(std::size_t host);
  // While it is full, nothing can be created, and an append stops part of the way.
  void set_full(bool full) { full_ = full; }
  bool is_full() const { return full_; }
  // Flips one bit of a file that is not empty.
  void corrupt(const std::string& path);

 private:
  struct File {
    std::string content;
    std::size_t writer = 0;  // A host.
    std::size_t synced_size = 0;
    bool ever_synced = false;
  };
  class Mount;
  class Writer;
  using Entries = std::map<std::string, std::shared_ptr<File>>;  // A folder's is null.

  Scheduler& scheduler_;
  Entries entries_;
  bool full_ = false;
};

}  // namespace lockstep::sim
