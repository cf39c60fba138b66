#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep::cluster {

// The folders, here or in buckets, that a daemon lets jobs read and write.
class Roots {
 public:
  // With none, the working folder. `daemon` says whose they are, in errors.
  Roots(const std::vector<std::string>& folders, std::string daemon);

  const std::vector<std::string>& folders() const { return folders_; }

  // Returns the root that `path` leads into, once every link is followed. The path need not exist.
  std::string root_of(const std::string& path, const Origin& where) const;
  // The same, and for every link that the folder holds.
  std::string root_of_folder(const std::string& folder, const Origin& where) const;

 private:
  std::vector<std::string> folders_;
  std::string daemon_;
};

// An absolute path with no link in it, not even one whose target is missing.
std::string resolved(const std::string& path);

}  // namespace lockstep::cluster
