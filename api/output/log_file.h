#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/storage/descriptor.h"

namespace lockstep::output {

// A file that grows by whole records. What the disk refuses is kept, and written once it has room.
class LogFile {
 public:
  explicit LogFile(std::string path) : path_(std::move(path)) {}

  // Records are left out while too much is waiting for the disk.
  void add(std::string_view record);
  // Returns why some of it is still waiting, if any is.
  std::optional<Error> flush();

 private:
  std::string path_;
  storage::Descriptor file_;
  std::string waiting_;
};

}  // namespace lockstep::output
