#include "api/output/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>

namespace lockstep::output {

void LogFile::add(std::string_view record) {
  constexpr std::size_t kMostWaiting = std::size_t{256} << 20;
  if (waiting_.size() < kMostWaiting) waiting_ += record;
}

std::optional<Error> LogFile::flush() {
  if (!file_.is_open())
    file_ =
        storage::Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE));
  if (!file_.is_open()) return os_failure("create", path_);
  while (!waiting_.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), waiting_.data(), waiting_.size()));
    if (written < 0) return os_failure("write", path_);
    waiting_.erase(0, static_cast<std::size_t>(written));
  }
  return std::nullopt;
}

}  // namespace lockstep::output
