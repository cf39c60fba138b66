#pragma once

#include <chrono>
#include <string>

#include "base/error.h"
#include "base/storage/descriptor.h"
#include "base/storage/lease.h"

namespace lockstep::storage {

// Keeps other writers out of a folder, on every host that shares it, for as long as this lives. NFS locks
// only regular files that are open for writing, so the folder has such a file meanwhile.
class FolderLock {
 public:
  struct Options {
    Origin where;                           // Of the folder's name.
    std::string in_use;                     // The error's cause, if another holds it.
    std::string flag;                       // That names another folder.
    std::chrono::milliseconds patience{0};  // For a holder that has just been killed.
  };

  // Creates the folder if need be. Throws bad_input if it is in use or cannot be written.
  FolderLock(const std::string& folder, const Options& options);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // False once the folder has been removed or renamed, when its path may lead to another writer's.
  bool is_held() const;

 private:
  std::string path_;
  Descriptor file_;
  std::unique_ptr<Lease> lease_;  // In place of the file, in a bucket.
};

}  // namespace lockstep::storage
