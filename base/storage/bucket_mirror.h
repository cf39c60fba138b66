#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/repeater.h"
#include "base/storage/cache_folder.h"

namespace lockstep::storage {

// A local folder for logs that belong in a bucket, where nothing can be appended to. Each file that has
// changed is sent whole: every few seconds, and more seldom as it grows. Hidden files are not sent.
class BucketMirror {
 public:
  // It begins with a copy of the object `kept`, if there is one.
  BucketMirror(std::string bucket_folder, const std::string& kept);

  const std::string& path() const { return local_.path(); }
  // Sends the changed files of up to so many bytes now. Safe from any thread.
  void catch_up(std::uint64_t largest = UINT64_MAX);

 private:
  std::string bucket_folder_;
  ScratchFolder local_;
  std::mutex mutex_;
  std::map<std::string, std::pair<std::uint64_t, std::int64_t>> sent_;  // Each file's size and time.
  std::optional<Repeater> sender_;
};

}  // namespace lockstep::storage
