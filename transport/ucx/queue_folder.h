#pragma once

#include <string>

namespace lockstep::ucx {

// The folder under /dev/shm in which UCX makes a shared-memory queue, for as long as it does so. UCX unlinks
// a queue's file only once it has filled it. The folder shows that what a kill leaves in between is
// Lockstep's.
class QueueFolder {
 public:
  // A path that no other has.
  static std::string new_path();

  // Removes what killed processes left over a minute ago. Throws if there is no room for a queue.
  explicit QueueFolder(std::string path);
  QueueFolder(const QueueFolder&) = delete;
  QueueFolder& operator=(const QueueFolder&) = delete;
  ~QueueFolder();

 private:
  std::string path_;
};

}  // namespace lockstep::ucx
