#include "base/storage/folder_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/storage/file_lock.h"
#include "base/storage/paths.h"

namespace lockstep::storage {

FolderLock::FolderLock(const std::string& folder, const Options& options)
    : path_(folder + "/.lockstep-lock") {
  const auto in_use = [&] {
    return bad_input({folder}, options.in_use, "wait for it or stop it, or use another " + options.flag);
  };
  if (is_in_bucket(folder)) {
    lease_ = Lease::take(path_, options.patience);
    if (!lease_) throw in_use();
    return;
  }
  std::error_code code;
  std::filesystem::create_directories(folder, code);
  // The holder removes the file as it leaves, so a lock counts only if the file still has its name.
  do {
    Descriptor file(::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE));
    if (!file.is_open()) {
      const std::string reason = code ? code.message() : std::generic_category().message(errno);
      throw bad_input(options.where, fmt::format("cannot write in {}: {}", folder, reason),
                      "use another " + options.flag);
    }
    if (!lock_unless_held(file, options.patience)) throw in_use();
    file_ = std::move(file);
  } while (!is_held());
  // If this process is killed, whoever may write in the folder must be able to lock the file that is left.
  if (struct stat status{}; ::stat(folder.c_str(), &status) == 0)
    ::fchmod(file_.get(), status.st_mode & DEFFILEMODE);
}

FolderLock::~FolderLock() {
  if (!lease_ && is_held()) ::unlink(path_.c_str());
}

// It opens the file, since NFS may answer a stat() from its cache.
bool FolderLock::is_held() const {
  if (lease_) return lease_->is_held();
  const Descriptor named(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat found{};
  struct stat locked{};
  if (!named.is_open() || ::fstat(named.get(), &found) != 0 || ::fstat(file_.get(), &locked) != 0)
    return errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
  return found.st_dev == locked.st_dev && found.st_ino == locked.st_ino;
}

}  // namespace lockstep::storage
